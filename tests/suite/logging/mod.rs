//! The logger, the native format, the reader and the disks.

mod allocation;
mod damage;
pub(crate) mod disks;
mod format;
mod logger_faults;
pub(crate) mod logger_modes;
mod production;
mod reader;
