//! When and how a ring is saved.

use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use super::output::Output;
use super::shared::Shared;
use super::state::State;
use super::sync::lock;
use crate::{Header, Result};

const FAILURE_SAVE_INTERVAL: Duration = Duration::from_secs(60);
const MAX_FAILURE_SAVES: u32 = 16;

impl Shared {
    /// A disk that fails every request must not fill the log's disk with saves.
    #[cold]
    pub(super) fn save_after_failure(&self) {
        let mut state = self.state();
        let (count, last) = state.failure_saves;
        if count < MAX_FAILURE_SAVES
            && last.is_none_or(|last| last.elapsed() >= FAILURE_SAVE_INTERVAL)
        {
            state.failure_saves = (count + 1, Some(Instant::now()));
            drop(state);
            // The error is kept.
            let _ = self.commit(false);
        }
    }

    pub(super) fn save_ring(
        &self,
        mut state: MutexGuard<'_, State>,
        output: &mut Output,
        close: bool,
    ) -> Result<()> {
        let (ring, frames_passed) = (state.ring.clone(), state.frames_passed);
        if output.file().is_none() {
            state.ring.mark_saved();
            drop(state);
            ring.save(None, |frame| output.write(frame))?;
            return if close { output.close() } else { Ok(()) };
        }
        let mut folder = self.ring_folder.as_ref().map(lock);
        if state.saved_at == Some(frames_passed) || (ring.is_empty() && !close) {
            folder.iter_mut().filter(|_| close).for_each(|folder| folder.remove_copies());
            return Ok(());
        }
        state.saves_tried += 1;
        let (is_first, first_bytes) = (state.saves_tried == 1, state.disk_size_bytes);
        drop(state);
        if !is_first {
            output.begin_next_file()?;
        }
        let rebase = folder.as_mut().and_then(|folder| ring.settle(folder));
        output.change_header(|header| {
            *header = Header {
                disk_size_bytes: ring.preamble.size_bytes.or(first_bytes),
                ..self.settings.header.clone()
            };
            rebase.iter().for_each(|rebase| rebase.apply_to_header(header));
        })?;
        ring.save(rebase.as_ref(), |frame| output.write(frame))?;
        output.close()?;
        folder.iter_mut().filter(|_| !close).for_each(|folder| folder.move_on());
        let fold_error = folder.and_then(|folder| folder.error.clone());
        let mut state = self.state();
        (state.saved_at, state.last_save) =
            (Some(frames_passed), output.file().map(|file| file.path.clone()));
        fold_error.map_or(Ok(()), Err)
    }
}
