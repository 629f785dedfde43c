//! qcow2 images, through `imago`.

mod chain;
mod disk;
mod header;
mod ordered;

pub(crate) use disk::Qcow2Disk;

type Layer = imago::FormatAccess<ordered::OrderedFile>;
