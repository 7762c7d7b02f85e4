//! Watching locks from outside: discover, probe, judge, export.
