//! Notices writes to files beside the image, such as its journal.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::descriptors::Identity;
use super::sys::Tid;
use super::{paths, status};

const MOST_TOLD: usize = 8;
const MOST_REMEMBERED: usize = 4096;

pub(super) struct Neighbours {
    folder: Identity,
    path: Option<PathBuf>,
    /// A program that we launch inherits these, wherever the user has sent them.
    own_outputs: [Identity; 2],
    /// By name, since inodes are used again.
    met: HashSet<PathBuf>,
    told: usize,
}

impl Neighbours {
    pub(super) fn new(folder: Option<&Path>) -> Self {
        let own_outputs = [Identity::at(io::stdout(), ""), Identity::at(io::stderr(), "")];
        Self {
            folder: folder.map_or(Identity::Other, Identity::of_path),
            path: folder.map(Path::to_owned),
            own_outputs: own_outputs.map(|output| output.unwrap_or(Identity::Other)),
            met: HashSet::new(),
            told: 0,
        }
    }

    /// The name of a file that is being written, if that lies in or under the image's folder and
    /// has not been told of.
    pub(super) fn new_name(&mut self, tid: Tid, fd: i32, file: Identity) -> Option<PathBuf> {
        let may_be_near = file.device().is_some() && file.device() == self.folder.device();
        if !may_be_near || self.told >= MOST_TOLD || self.own_outputs.contains(&file) {
            return None;
        }
        if self.met.len() >= MOST_REMEMBERED {
            self.met.clear();
        }
        let path = std::fs::read_link(status::folder(tid).join(format!("fd/{fd}"))).ok()?;
        self.met.insert(path.clone()).then_some(())?;
        // The name is one of ours, unless the process has mounts of its own.
        let is_near = path.ancestors().skip(1).any(|folder| {
            Some(folder) == self.path.as_deref()
                || paths::look_up(tid, libc::AT_FDCWD, folder) == Some(self.folder)
        });
        self.told += usize::from(is_near);
        is_near.then_some(path)
    }
}
