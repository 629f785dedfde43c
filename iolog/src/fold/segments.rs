//! Folds a rotated log's oldest segments into its bases, and only then removes them.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;

use super::{Folder, Note, Rebase};
use crate::native::segments;
use crate::{Error, Reader, Result, Source};

/// It has a thread, so that no request waits for it.
pub(crate) struct SegmentFolder {
    first_kept: mpsc::Sender<u64>,
    thread: JoinHandle<Result<()>>,
}

impl SegmentFolder {
    /// The bases are those of the segment `first_own`. Any before that are of an earlier run.
    pub(crate) fn spawn(mut folder: Folder, stem: PathBuf, first_own: u64) -> Result<Self> {
        let (first_kept, orders) = mpsc::channel();
        let work = move || {
            let mut latest = None;
            loop {
                let order = orders.recv().ok();
                latest = orders.try_iter().last().or(order).or(latest);
                // After the last order, it tries once more what it had to put off.
                latest
                    .map(|first_kept| let_go(&mut folder, &stem, first_own, first_kept))
                    .transpose()?;
                if order.is_none() {
                    return folder.error.map_or(Ok(()), Err);
                }
            }
        };
        Ok(Self { first_kept, thread: crate::thread::spawn("iolog-folder", work)? })
    }

    pub(crate) fn let_go_before(&self, first_kept: u64) {
        // If it has ended, `finish` tells why.
        let _ = self.first_kept.send(first_kept);
    }

    pub(crate) fn finish(self) -> Result<()> {
        drop(self.first_kept);
        self.thread
            .join()
            .unwrap_or_else(|_| Err(Error::invalid("the folding of segments panicked")))
    }
}

fn let_go(folder: &mut Folder, stem: &Path, first_own: u64, first_kept: u64) -> Result<()> {
    let mut old = segments::numbers(stem)?;
    old.retain(|&number| number < first_kept);
    let work = |folder: &mut Folder| {
        let folded = fold(folder, stem, first_own, first_kept);
        folder.note(folded);
    };
    if old.is_empty() || (first_kept >= first_own && !folder.if_unused(work)) {
        return Ok(());
    }
    old.into_iter().try_for_each(|number| segments::remove(stem, number))
}

/// A kill at any moment leaves a note that is true. While that names the first of the old segments, the bases
/// hold some of their changes, and applying all of them again gives the same bytes.
fn fold(folder: &mut Folder, stem: &Path, first_own: u64, first_kept: u64) -> Result<()> {
    let open = |number| Reader::open(segments::path(stem, number));
    let start_unix_ns = open(first_kept)?.header().start_unix_ns;
    let write_note = |first_segment, rebase: Option<Rebase>| {
        rebase.map(|rebase| Note { first_segment, start_unix_ns, rebase }.write(stem)).transpose()
    };
    // By number, so that one that has been moved away is missed.
    let (old, mut event_count) = (folder.next_segment.max(first_own)..first_kept, 0);
    for number in old.clone() {
        event_count += open(number)?.totals()?.map_or(0, |totals| totals.events);
    }
    if write_note(old.start, folder.unsettled(event_count))?.is_none() {
        return Ok(());
    }
    for number in old {
        let mut log = open(number)?;
        while let Some(event) = log.next_event()? {
            folder.take(&event);
        }
    }
    for mut log in (first_kept..).map_while(|number| open(number).ok()) {
        log.skip_payloads();
        while folder.awaits_outcomes()
            && let Ok(Some(event)) = log.next_event()
        {
            folder.look_ahead(&event);
        }
    }
    folder.next_segment = first_kept;
    write_note(first_kept, folder.settle()).map(drop)
}
