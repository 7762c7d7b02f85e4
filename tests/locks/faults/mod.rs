//! One test for each way in which locks are known to fail, for every kind that it applies to.
//! The faults that only an observer can have are among the agent's tests.

mod holding;
mod kinds;
mod requests;
mod servers;
mod waiting;
