//! Carries out one job: its buffer, its call, its place in the replay's own log, and its verdict.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use iolog::{Completion, Disk, Errno, Logger, Request, Token};

use crate::request::buffer::{Buffer, Pool, make_up};
use crate::request::expected::Verdict;
use crate::request::job::{Action, Job};
use crate::{Fill, Target};

pub(crate) struct Executor<'a> {
    /// By device id.
    pub(crate) targets: &'a [Target<'a>],
    /// The same, or none at all.
    pub(crate) loggers: Vec<Logger>,
    pub(crate) fill: Fill,
    pub(crate) alignment: usize,
    pub(crate) zero_discards: bool,
    pub(crate) pool: Pool,
}

/// A job between its beginning and its end.
pub(crate) struct Begun {
    issued: Instant,
    token: Option<Token>,
}

/// What became of a job.
pub(crate) struct Report {
    pub(crate) issued: Instant,
    pub(crate) finished: Instant,
    pub(crate) result: io::Result<Verdict>,
    pub(crate) read_only_zeros: bool,
}

/// What a write sends: its own data, or what was made up in `scratch`.
#[inline]
pub(crate) fn write_data<'a>(data: &'a Option<Box<Buffer>>, scratch: &'a Buffer) -> &'a [u8] {
    data.as_deref().unwrap_or(scratch).bytes()
}

impl Executor<'_> {
    /// Does it all with a plain call.
    #[inline(always)]
    pub(crate) fn execute(&self, job: &Job, scratch: &mut Buffer) -> Report {
        let begun = self.begin(job, scratch);
        let result = self.call(job, scratch);
        self.end(job, scratch, begun, Instant::now(), result)
    }

    /// Readies `scratch` for a read or a made-up write, and logs the start.
    #[inline(always)]
    pub(crate) fn begin(&self, job: &Job, scratch: &mut Buffer) -> Begun {
        match &job.action {
            Action::Read(extent, _) => {
                self.pool.ready(scratch, extent.length_bytes as usize, self.alignment);
            }
            Action::Write(extent, None) => {
                let bytes = self.pool.ready(scratch, extent.length_bytes as usize, self.alignment);
                make_up(bytes, self.fill, job.logged.number, extent.offset_bytes);
            }
            _ => {}
        }
        let token = self.loggers.get(job.device()).map(|logger| {
            let request = match &job.action {
                Action::Write(extent, data) => {
                    Request::write(extent.offset_bytes, write_data(data, scratch))
                }
                action => Request::new(action.op()),
            };
            // The recording's contexts are not this log's.
            logger.start(request.flags(job.logged.flags.with_origin(None)))
        });
        Begun { issued: Instant::now(), token }
    }

    /// A disk that panics has failed the request; the other threads must not be left waiting.
    #[inline(always)]
    pub(crate) fn call(&self, job: &Job, scratch: &mut Buffer) -> io::Result<()> {
        match self.targets[job.device()] {
            // So that the system call is inlined too.
            Target { file: Some(file), .. } => self.call_on(file, job, scratch),
            Target { disk, .. } => self.call_on(disk, job, scratch),
        }
    }

    #[inline(always)]
    fn call_on(
        &self,
        disk: &(impl Disk + ?Sized),
        job: &Job,
        scratch: &mut Buffer,
    ) -> io::Result<()> {
        let flags = job.logged.flags;
        let call = AssertUnwindSafe(
            #[inline(always)]
            || match &job.action {
                Action::Read(extent, _) => {
                    disk.read_at(extent.offset_bytes, scratch.bytes_mut(), flags)
                }
                Action::Write(extent, data) => {
                    disk.write_at(extent.offset_bytes, write_data(data, scratch), flags)
                }
                Action::Flush => disk.flush(flags),
                Action::Discard(ranges) if self.zero_discards => {
                    ranges.iter().try_for_each(|&range| disk.write_zeroes(range, true, flags))
                }
                Action::Discard(ranges) => disk.discard(ranges, flags),
                Action::WriteZeroes { extent, may_unmap } => {
                    disk.write_zeroes(*extent, *may_unmap, flags)
                }
                Action::Resize { size_bytes } => disk.resize(*size_bytes, flags),
            },
        );
        panic::catch_unwind(call).unwrap_or_else(|_| Err(io::Error::other("the disk panicked")))
    }

    /// Logs the completion and judges what was read.
    #[inline(always)]
    pub(crate) fn end(
        &self,
        job: &Job,
        scratch: &mut Buffer,
        begun: Begun,
        finished: Instant,
        result: io::Result<()>,
    ) -> Report {
        let read = match (&job.action, &result) {
            (Action::Read(_, expected), Ok(())) => Some((scratch.bytes(), expected)),
            _ => None,
        };
        if let Some((logger, token)) = self.loggers.first().zip(begun.token) {
            let status = Completion::new(result.as_ref().copied().map_err(Errno::from));
            logger.complete_with(token, read.map_or(status, |(bytes, _)| Completion::read(bytes)));
        }
        // A few bytes are enough for a hint, and cost no time.
        let read_only_zeros = read.is_some_and(|(bytes, _)| {
            !bytes.is_empty() && bytes.iter().step_by(509).all(|&byte| byte == 0)
        });
        let verdict = read.and_then(|(bytes, expected)| Some(expected.as_ref()?.judge(bytes)));
        self.pool.take_back(scratch);
        Report {
            issued: begun.issued,
            finished,
            result: result.map(|()| verdict.unwrap_or(Verdict::NotJudged)),
            read_only_zeros,
        }
    }
}
