//! The HTTP server: metrics, JSON and the status page.
