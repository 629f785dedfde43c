//! Recording through NBD and FUSE.

pub(crate) mod commands;
mod flight;
mod programs;
mod users;
