//! Clients, guards, lock kinds, waiting and the watchdog.
