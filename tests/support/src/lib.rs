//! Real servers, processes and a fault proxy for tests and benchmarks.
