//! Finds the files that blktrace writes for each CPU, and merges them into one stream.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use iolog::{End, Error, Result};

use super::binary::Frame;
use crate::bytes::Bytes;
use crate::input::{Input, Progress, Raw};

/// The stem and the CPU of `STEM.blktrace.CPU`, with or without `.gz`.
fn split(name: &str) -> Option<(&str, u32)> {
    let (stem, cpu) = name.strip_suffix(".gz").unwrap_or(name).rsplit_once(".blktrace.")?;
    Some((stem, cpu.parse().ok()?))
}

/// The files of one recording.
pub(crate) struct Parts(Vec<(PathBuf, File)>);

impl Parts {
    /// The set that `path` is one of, or the stem of. A file that stands alone is no set.
    pub(crate) fn find(path: &Path) -> Result<Option<Self>> {
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return Ok(None) };
        let exists = path.symlink_metadata().is_ok();
        let stem = match split(name) {
            Some((stem, _)) if path.is_file() => stem,
            None if !exists => name.strip_suffix(".blktrace").unwrap_or(name),
            _ => return Ok(None),
        };
        let Ok(entries) = fs::read_dir(path.with_file_name(".")) else { return Ok(None) };
        let mut members = Vec::new();
        for entry in entries {
            let name = entry?.file_name();
            if let Some((_, cpu)) = name.to_str().and_then(split).filter(|part| part.0 == stem) {
                members.push((cpu, path.with_file_name(&name)));
            }
        }
        // A plain file sorts before its gzipped copy, which must not be read as well.
        members.sort();
        members.dedup_by_key(|member| member.0);
        if members.len() <= usize::from(exists) {
            return Ok(None);
        }
        let open = |(_, path): (u32, PathBuf)| {
            let file = match path.is_file() {
                true => File::open(&path).map_err(Error::from),
                false => Err(Error::invalid("it is not a regular file")),
            };
            Ok((path.clone(), file.map_err(|error| error.at(path.display()))?))
        };
        members.into_iter().map(open).collect::<Result<_>>().map(|files| Some(Self(files)))
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|part| part.0.as_path())
    }

    /// A warning if the CPU numbers have a hole.
    pub(crate) fn missing(&self) -> Option<String> {
        let cpus = self.paths().filter_map(|path| Some(split(path.file_name()?.to_str()?)?.1));
        let (missing, _) = (0..).zip(cpus).find(|(expected, cpu)| expected != cpu)?;
        Some(format!("the file for CPU {missing} is missing, so requests may be too"))
    }

    /// Their size, unless some are gzipped and would be counted as they unpack.
    pub(crate) fn progress(&self) -> Result<Progress> {
        if self.paths().any(|path| path.extension().is_some_and(|end| end == "gz")) {
            return Ok(Progress::default());
        }
        let sizes = self.0.iter().map(|part| Ok(part.1.metadata()?.len()));
        sizes.sum::<Result<u64>>().map(Progress::of_file)
    }

    /// All their records from the beginning, by time.
    pub(crate) fn merge(&self, progress: Arc<Progress>) -> Result<Raw> {
        progress.restart();
        let mut merge = Merge { parts: Vec::new(), heads: BinaryHeap::new(), left: None, progress };
        for (index, (path, file)) in self.0.iter().enumerate() {
            let (mut file, progress) = (file.try_clone()?, Arc::<Progress>::default());
            file.rewind()?;
            let input = Input::new(Raw::File(file), Arc::clone(&progress));
            let bytes = Bytes::new(input.map_err(|error| error.at(path.display()))?);
            merge.parts.push(Part { path: path.clone(), bytes, progress });
            merge.queue_head(index)?;
        }
        Ok(Raw::Stream(Box::new(merge)))
    }
}

struct Part {
    path: PathBuf,
    bytes: Bytes,
    progress: Arc<Progress>,
}

struct Merge {
    parts: Vec<Part>,
    /// The time, part and length of each part's next record.
    heads: BinaryHeap<Reverse<(u64, usize, usize)>>,
    /// The part being copied from, and what is left of its record.
    left: Option<(usize, usize)>,
    progress: Arc<Progress>,
}

impl Merge {
    fn queue_head(&mut self, index: usize) -> Result<()> {
        let part = &mut self.parts[index];
        match Frame::peek(&mut part.bytes).map_err(|error| error.at(part.path.display()))? {
            Some(frame) => {
                // The times of notes cannot be trusted, and a name must come before its use.
                let time_ns = if frame.is_note() { 0 } else { frame.time_ns };
                self.heads.push(Reverse((time_ns, index, frame.length_bytes)));
            }
            None if part.bytes.how_it_ended() == End::CutOff || part.progress.ends_early() => {
                self.progress.note_early_end();
            }
            None => {}
        }
        Ok(())
    }
}

impl Read for Merge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let next = || self.heads.pop().map(|Reverse((_, index, length))| (index, length));
            let Some((index, length)) = self.left.take().or_else(next) else { break };
            let (bytes, count) = (&mut self.parts[index].bytes, length.min(buffer.len() - filled));
            buffer[filled..filled + count].copy_from_slice(&bytes.unread()[..count]);
            bytes.pass(count);
            filled += count;
            if count < length {
                self.left = Some((index, length - count));
            } else {
                self.queue_head(index)?;
            }
        }
        Ok(filled)
    }
}
