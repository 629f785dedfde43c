//! The disks that `ImageOptions` opens, without any outside program.

mod mock_nbd;
mod nbd;
#[cfg(feature = "qcow2")]
mod qcow2;
mod workload;
