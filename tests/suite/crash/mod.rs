//! Crash testing.

mod commands;
mod faults;
mod long_logs;
mod model;
mod options;
mod page;
mod programs;
mod redb;
pub(crate) mod suites;
