//! Crash testing.

mod commands;
mod model;
mod options;
mod programs;
mod redb;
