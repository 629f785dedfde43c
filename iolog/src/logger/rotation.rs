//! Keeps a long recording in bounded space, as numbered files of which the oldest go.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::log_file::LogFile;
use crate::fold::{Folder, SegmentFolder};
use crate::native::segments;
use crate::preamble::Preamble;
use crate::{Error, Header, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) segment_bytes: u64,
    pub(super) keep: usize,
}

pub(super) struct Rotation {
    pub(super) limits: Limits,
    /// As it stands after the last frame written.
    pub(super) preamble: Preamble,
    stem: PathBuf,
    /// The numbers of the segments on disk, oldest first, those of earlier runs included.
    numbers: VecDeque<u64>,
    pub(super) folder: Option<SegmentFolder>,
}

impl Rotation {
    pub(super) fn new(stem: &Path, limits: Limits, folder: Option<Folder>) -> Result<Self> {
        if stem.symlink_metadata().is_ok() {
            let message = "a log that is not rotated has this name, and would hide the segments";
            return Err(Error::refused(message).at(stem.display()));
        }
        let numbers =
            segments::numbers(stem).map_err(|error| Error::from(error).at(stem.display()))?;
        let (stem, first_own) =
            (std::path::absolute(stem)?, numbers.last().map_or(1, |last| last.saturating_add(1)));
        let folder = folder
            .map(|folder| SegmentFolder::spawn(folder, stem.clone(), first_own))
            .transpose()?;
        Ok(Self { limits, preamble: Preamble::default(), stem, numbers: numbers.into(), folder })
    }

    pub(super) fn next_file(&mut self, header: &Header) -> Result<LogFile> {
        let number = self.numbers.back().map_or(1, |last| last.saturating_add(1));
        let file = LogFile::create(&segments::path(&self.stem, number), header, false)?;
        self.numbers.push_back(number);
        Ok(file)
    }

    /// For when the newest segment has its header: before that, a kill could leave no log at all.
    pub(super) fn remove_old(&mut self) -> Result<()> {
        let old_count = self.numbers.len().saturating_sub(self.limits.keep);
        let (first_kept, mut old) = (self.numbers[old_count], self.numbers.drain(..old_count));
        match &self.folder {
            Some(folder) => folder.let_go_before(first_kept),
            None => old.try_for_each(|number| segments::remove(&self.stem, number))?,
        }
        Ok(())
    }
}
