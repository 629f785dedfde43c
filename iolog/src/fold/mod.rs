//! Folds the changes that a ring or a rotation lets go into the disks' bases, so that what is kept stays exact.

mod folder;
mod rebase;
mod segments;

pub(crate) use folder::Folder;
pub(crate) use rebase::{Note, Rebase};
pub(crate) use segments::SegmentFolder;
