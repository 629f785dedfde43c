//! Fuzzing, shrinking, generated workloads and the faulty disk.

mod faulty;
mod generate;
mod shrink;
pub(crate) mod workloads;
