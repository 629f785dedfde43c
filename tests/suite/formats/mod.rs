//! Other tools' traces, and conversion.

mod convert;
mod log_writes;
mod properties;
mod quiet;
pub(crate) mod rules;
mod samples;
