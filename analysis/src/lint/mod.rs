//! Finds the requests that returned wrong data, or left data to chance.

mod contents;
mod finding;
mod folder;
mod linter;
mod stale;
mod unflushed;

use iolog::{Event, Result, Source, Window};
use serde::Serialize;

pub use self::finding::{Finding, FindingCount, FindingKind, Resemblance, Severity};
use self::folder::FolderLinter;
use self::linter::DiskLinter;
use crate::walk::walk;

/// What is wrong or doubtful in a log, and how much of it could be judged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Lint {
    /// The first findings of each kind, errors first.
    pub findings: Vec<Finding>,
    /// How many there are of each kind, listed or not.
    pub counts: Vec<FindingCount>,
    /// How many are errors.
    pub errors: u64,
    /// How many are warnings.
    pub warnings: u64,
    /// Bytes that reads returned and that were compared with something.
    pub judged_bytes: u64,
    /// The other bytes that reads returned.
    pub unjudged_bytes: u64,
    /// The kinds of finding that this log cannot show.
    pub unknown: Vec<FindingKind>,
    /// Places where events were lost. Nothing is concluded across one.
    pub gaps: u64,
    /// Requests that overlapped more than 16 open ones, and were compared with only that many.
    pub crowded_requests: u64,
    /// The reasons that the log gives for not trusting it wholly.
    pub doubts: Vec<String>,
}

impl Lint {
    /// Reads `source`, and lists up to `max_each` findings of each kind and severity.
    ///
    /// Events before the window tell what the disk holds, but give no findings.
    pub fn of(source: &mut dyn Source, window: Window, max_each: usize) -> Result<Self> {
        let mut linter = Linter::new(source, max_each);
        walk(source, window, |event, inside| linter.observe(event, inside))?;
        Ok(linter.finish(source))
    }

    fn with(self, findings: finding::Findings) -> Self {
        let (counts, findings) = findings.finish();
        let total = |severity| {
            counts.iter().filter(|sort| sort.severity == severity).map(|sort| sort.count).sum()
        };
        Self {
            errors: total(Severity::Error),
            warnings: total(Severity::Warning),
            findings,
            counts,
            ..self
        }
    }
}

pub(crate) struct Linter(Of);

enum Of {
    Disks(Box<DiskLinter>),
    Folder(Box<FolderLinter>),
}

impl Linter {
    pub(crate) fn new(source: &mut dyn Source, max_each: usize) -> Self {
        if !source.header().is_folder {
            return Self(Of::Disks(DiskLinter::new(source.header(), max_each).into()));
        }
        source.skip_payloads();
        Self(Of::Folder(FolderLinter::new(source.header(), max_each).into()))
    }

    #[inline]
    pub(crate) fn observe(&mut self, event: &Event<'_>, inside: bool) -> Result<()> {
        match &mut self.0 {
            Of::Disks(linter) => return linter.observe(event, inside),
            Of::Folder(linter) => linter.observe(event, inside),
        }
        Ok(())
    }

    pub(crate) fn finish(self, source: &dyn Source) -> Lint {
        match self.0 {
            Of::Disks(linter) => linter.finish(source),
            Of::Folder(linter) => linter.finish(source),
        }
    }
}
