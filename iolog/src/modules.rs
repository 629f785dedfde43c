//! Finds which files a Linux process runs code from. It is shared by the iolog crates and not for
//! others.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::{Object, ObjectSegment, ReadCache};

use crate::{Mapping, Module, digest};

/// A build that runs thousands of programs must not grow the table for good.
const MAX_FILES_KEPT: usize = 4096;
const PAGE_BYTES: u64 = 4096;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are that file's columns")]
pub struct Region {
    pub addresses: Range<u64>,
    pub is_writable: bool,
    pub is_executable: bool,
    pub is_shared: bool,
    pub offset_bytes: u64,
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
    pub path: String,
}

impl Region {
    /// Those of the process whose folder under `/proc` this is, lowest first.
    pub fn all(process: &Path) -> io::Result<Vec<Self>> {
        let text = fs::read(process.join("maps"))?;
        Ok(String::from_utf8_lossy(&text).lines().filter_map(Self::parse).collect())
    }

    fn parse(line: &str) -> Option<Self> {
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let mut words = line.splitn(6, ' ');
        let ((first, end), rights) = (words.next()?.split_once('-')?, words.next()?);
        let (offset, (major, minor)) = (words.next()?, words.next()?.split_once(':')?);
        Some(Self {
            addresses: hexadecimal(first)?..hexadecimal(end)?,
            is_writable: rights.contains('w'),
            is_executable: rights.contains('x'),
            is_shared: rights.contains('s'),
            offset_bytes: hexadecimal(offset)?,
            device: (hexadecimal(major)? as u32, hexadecimal(minor)? as u32),
            inode: words.next()?.parse().ok()?,
            path: words.next().unwrap_or_default().trim_start().to_owned(),
        })
    }

    /// Its file's name as the process sees it. A deleted file's leads nowhere.
    pub fn path_in(&self, process: &Path) -> PathBuf {
        process.join("root").join(self.path.trim_start_matches('/'))
    }

    /// The very file that is mapped, even if an upgrade has since replaced it.
    pub fn open(&self, process: &Path) -> Option<File> {
        let Range { start, end } = self.addresses;
        let program = process.join("exe");
        let is_program = fs::read_link(&program).is_ok_and(|path| path == Path::new(&self.path));
        // The first needs privileges.
        let paths = [process.join(format!("map_files/{start:x}-{end:x}")), self.path_in(process)];
        paths.into_iter().chain(is_program.then_some(program)).find_map(|path| open_regular(&path))
    }
}

/// Opening anything else could wait, or disturb a device.
pub fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// What [`Module::build_id`] is for this file, if it is ELF.
pub fn build_id(mut file: &File) -> Option<String> {
    let cache = ReadCache::new(file);
    if let Some(id) = object::File::parse(&cache).ok()?.build_id().ok().flatten() {
        return Some(id.iter().map(|byte| format!("{byte:02x}")).collect());
    }
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).ok()?;
    Some(format!("xxh3-{:016x}", digest(&bytes)))
}

/// A file's device and inode, and its size and last change, since inodes are used again.
type Identity = ((u32, u32), u64, Option<(u64, std::time::SystemTime)>);

/// Remembers the files that it has read.
#[derive(Debug, Default)]
pub struct Modules(HashMap<Identity, Known>);

#[derive(Debug)]
struct Known {
    module: Arc<Module>,
    /// Where each loaded segment lies in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
}

impl Modules {
    /// `None` unless `region` runs code from a file.
    pub fn mapping(&mut self, process: &Path, region: &Region) -> Option<Mapping> {
        if !region.is_executable || !region.path.starts_with('/') {
            return None;
        }
        if self.0.len() >= MAX_FILES_KEPT {
            self.0.clear();
        }
        let file = region.open(process);
        let stamp = file.as_ref().and_then(|file| {
            let metadata = file.metadata().ok()?;
            Some((metadata.len(), metadata.modified().ok()?))
        });
        let known = self.0.entry((region.device, region.inode, stamp)).or_insert_with(|| {
            let path = region.path.strip_suffix(" (deleted)").unwrap_or(&region.path);
            Known {
                module: Arc::new(Module::new(path, file.as_ref().and_then(build_id))),
                segments: file.as_ref().and_then(code_segments).unwrap_or_default(),
            }
        });
        let (at_bytes, Range { start, end }) = (region.offset_bytes, &region.addresses);
        // A mapping begins on a page, and a segment need not.
        let segment = known.segments.iter().find(|(bytes, _)| {
            (bytes.start / PAGE_BYTES * PAGE_BYTES..bytes.end).contains(&at_bytes)
        });
        let module_address = segment.map_or(at_bytes, |(bytes, address)| {
            address.wrapping_sub(bytes.start).wrapping_add(at_bytes)
        });
        Some(Mapping::new(*start, end - start, module_address, Arc::clone(&known.module)))
    }
}

/// Only executable ones, since a page can also belong to the segment before.
fn code_segments(file: &File) -> Option<Vec<(Range<u64>, u64)>> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok()?;
    let segments = elf.segments().filter(|segment| segment.permissions().executable());
    Some(Vec::from_iter(segments.map(|segment| {
        let (offset_bytes, length_bytes) = segment.file_range();
        (offset_bytes..offset_bytes.saturating_add(length_bytes), segment.address())
    })))
}
