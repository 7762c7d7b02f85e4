//! Reaching Redis: URLs, topologies, deadlines, reconnection and script calls.
