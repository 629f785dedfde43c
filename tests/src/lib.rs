//! What the end-to-end tests and the benchmarks share.

pub mod c_library;
pub mod figures;
pub mod growth;
pub mod history;
pub mod outside;
pub mod planted;
pub mod scratch;
pub mod steady;
