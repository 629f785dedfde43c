//! qcow2 images, through `imago`.

mod chain;
mod disk;
mod header;

pub(crate) use disk::Qcow2Disk;

type Layer = imago::FormatAccess<imago::file::File>;
