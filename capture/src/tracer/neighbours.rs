//! Notices writes to files beside the image, such as its journal.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use iolog::is_native;
use iolog::modules::open_regular;

use super::call::Span;
use super::descriptors::Identity;
use super::sys::{self, Tid};
use super::{paths, status};

const MAX_TOLD: usize = 8;
const MAX_REMEMBERED: usize = 4096;

pub(super) struct Neighbours {
    /// Those that hold an image.
    folders: Vec<(Identity, PathBuf)>,
    /// A program that we launch inherits these, wherever the user has sent them.
    own_outputs: [Identity; 2],
    /// By name, since inodes are used again.
    met: HashSet<PathBuf>,
    told: usize,
}

impl Neighbours {
    pub(super) fn new<'a>(folders: impl Iterator<Item = &'a Path>) -> Self {
        let own_outputs = [Identity::at(io::stdout(), ""), Identity::at(io::stderr(), "")];
        Self {
            folders: folders.map(|path| (Identity::of_path(path), path.to_owned())).collect(),
            own_outputs: own_outputs.map(|output| output.unwrap_or(Identity::Other)),
            met: HashSet::new(),
            told: 0,
        }
    }

    /// The name of a file that is being written, if that lies in or under the image's folder and
    /// has not been told of. `data` gives what is being written.
    pub(super) fn new_name(
        &mut self,
        tid: Tid,
        fd: i32,
        file: Identity,
        data: impl FnOnce() -> Vec<Span>,
    ) -> Option<PathBuf> {
        let may_be_near = file.device().is_some()
            && self.folders.iter().any(|ours| ours.0.device() == file.device());
        if !may_be_near || self.told >= MAX_TOLD || self.own_outputs.contains(&file) {
            return None;
        }
        if self.met.len() >= MAX_REMEMBERED {
            self.met.clear();
        }
        let link = status::folder(tid).join(format!("fd/{fd}"));
        let path = link.read_link().ok()?;
        self.met.insert(path.clone()).then_some(())?;
        // The name is one of ours, unless the process has mounts of its own.
        let is_near = path.ancestors().skip(1).any(|folder| {
            self.folders.iter().any(|ours| ours.1 == folder)
                || paths::look_up(tid, libc::AT_FDCWD, folder)
                    .is_some_and(|found| self.folders.iter().any(|ours| ours.0 == found))
        });
        let is_news = is_near && !is_iolog_log(tid, &link, data);
        self.told += usize::from(is_news);
        is_news.then_some(path)
    }
}

/// A program's own record of its I/O is no part of its data.
fn is_iolog_log(tid: Tid, link: &Path, data: impl FnOnce() -> Vec<Span>) -> bool {
    let mut head = [0; 64];
    let length = match open_regular(link).and_then(|mut file| file.read(&mut head).ok()) {
        Some(length @ 1..) => length,
        _ => sys::read_memory(tid, &data(), &mut head),
    };
    length >= 8 && is_native(&head[..length])
}
