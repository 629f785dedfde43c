//! What the end-to-end tests and the benchmarks share.

#[cfg(target_os = "linux")]
pub mod acts;
pub mod browser;
pub mod c_library;
pub mod figures;
pub mod growth;
pub mod history;
pub mod long_logs;
pub mod outside;
pub mod planted;
pub mod scratch;
pub mod steady;
pub mod workloads;
