//! Chooses the engine that issues the jobs.

use iolog::{Error, Result};

use super::execute::Executor;
use super::schedule::Scheduler;
use super::threads;
#[cfg(target_os = "linux")]
use super::uring;
use crate::{Engine, Hint, Options, Target};

pub(crate) enum Driver {
    /// One thread is the sync engine. Each takes up to `share` jobs at a time.
    Threads { count: usize, share: usize },
    #[cfg(target_os = "linux")]
    Uring(Box<uring::Ring>),
}

impl Driver {
    pub(crate) fn choose(
        options: &Options,
        targets: &[Target<'_>],
        has_schedule: bool,
    ) -> Result<Self> {
        let (depth, threads) = (options.depth, |count| Self::Threads { count, share: 1 });
        let is_in_memory = targets.iter().all(Target::is_in_memory);
        match options.engine {
            Engine::Sync => Ok(threads(1)),
            Engine::Threads => Ok(threads(depth)),
            Engine::IoUring => Self::uring(targets, depth),
            Engine::Auto if depth == 1 => Ok(threads(1)),
            // No call waits here, so a hand-over to another thread would cost more than the call.
            Engine::Auto if is_in_memory && (has_schedule || options.is_closed_loop()) => {
                Ok(threads(1))
            }
            // And so would a visit to the scheduler for each call.
            Engine::Auto if is_in_memory => {
                let count =
                    std::thread::available_parallelism().map_or(1, usize::from).min(depth).min(4);
                Ok(Self::Threads { count, share: if count > 1 { depth / count } else { 1 } })
            }
            // Without direct I/O, the kernel hands most of io_uring's writes to threads of its own.
            Engine::Auto if targets.iter().all(Target::is_direct) => {
                Self::uring(targets, depth).or(Ok(threads(depth)))
            }
            Engine::Auto => Ok(threads(depth)),
        }
    }

    #[cfg(target_os = "linux")]
    fn uring(targets: &[Target<'_>], depth: usize) -> Result<Self> {
        let files: Option<Vec<_>> =
            targets.iter().map(|target| Some(target.file?.file())).collect();
        let files = files.ok_or_else(|| {
            Error::refused("io_uring reaches only raw files and block devices")
                .with_hint(Hint::Threads)
        })?;
        let ring = uring::Ring::new(&files, depth);
        let refuse = |error| {
            Error::refused(format_args!("io_uring is not available here ({error})"))
                .with_hint(Hint::Threads)
        };
        Ok(Self::Uring(Box::new(ring.map_err(refuse)?)))
    }

    #[cfg(not(target_os = "linux"))]
    fn uring(_: &[Target<'_>], _: usize) -> Result<Self> {
        Err(Error::refused("io_uring needs Linux").with_hint(Hint::Threads))
    }

    pub(crate) fn engine(&self) -> Engine {
        match self {
            Self::Threads { count: 1, .. } => Engine::Sync,
            Self::Threads { .. } => Engine::Threads,
            #[cfg(target_os = "linux")]
            Self::Uring(_) => Engine::IoUring,
        }
    }

    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Threads { count, share } => count * share,
            #[cfg(target_os = "linux")]
            Self::Uring(ring) => ring.depth(),
        }
    }

    /// Runs until the scheduler is done.
    pub(crate) fn drive(
        self,
        scheduler: &mut Scheduler<'_>,
        executor: &Executor<'_>,
    ) -> Result<()> {
        match self {
            Self::Threads { count, share } => threads::drive(scheduler, executor, count, share),
            #[cfg(target_os = "linux")]
            Self::Uring(ring) => ring
                .drive(scheduler, executor)
                .map_err(|error| Error::from(error).at("io_uring failed")),
        }
    }
}
