//! Reads, writes and flushes through io_uring, from one thread.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode, squeue};
use rustix::event::{EventfdFlags, PollFlags};
use rustix::io::{Errno, ReadWriteFlags};

use super::clock;
use super::execute::{Begun, Executor, write_data};
use super::schedule::{Next, Scheduler, Ticket};
use crate::request::buffer::Buffer;
use crate::request::job::{Action, Job};

/// The `user_data` of the poll that says when the side thread has news. All others are slots.
const DOORBELL: u64 = u64::MAX;
/// How often the feed is looked at while it is empty and requests are in flight.
const INPUT_POLL: Duration = Duration::from_micros(200);

pub(crate) struct Ring {
    ring: IoUring,
    /// Not registered: the kernel would then keep them, and their locks, for a while after our exit.
    files: Vec<File>,
    doorbell: OwnedFd,
    depth: usize,
}

/// A request in flight. The kernel may use its buffers until its completion has been reaped.
#[derive(Default)]
struct Slot {
    scratch: Buffer,
    task: Option<Task>,
}

struct Task {
    /// `None` while the side thread has it.
    job: Option<Job>,
    ticket: Ticket,
    begun: Begun,
    done_bytes: usize,
}

type SideResult = (usize, Job, Instant, io::Result<()>);

struct Submissions<'a, 'b> {
    ring: Ring,
    scheduler: &'a mut Scheduler<'b>,
    executor: &'a Executor<'a>,
    /// Leaked if the ring fails or a panic unwinds, because the kernel might still write to them.
    slots: ManuallyDrop<Vec<Slot>>,
    free: Vec<usize>,
    reaped: Vec<(u64, i32)>,
    to_side: mpsc::Sender<(usize, Job)>,
    from_side: mpsc::Receiver<SideResult>,
}

impl Ring {
    pub(super) fn new(files: &[&File], depth: usize) -> io::Result<Self> {
        // One more for the doorbell, so that the queue can never be full.
        let ring = IoUring::new(depth as u32 + 1)?;
        if !ring.params().is_feature_ext_arg() {
            return Err(io::Error::other("it needs Linux 5.11"));
        }

        let doorbell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let files = files.iter().map(|file| file.try_clone()).collect::<io::Result<_>>()?;
        let mut ring = Self { ring, files, doorbell, depth };
        // A container may allow a ring to be made and yet forbid its use.
        ring.arm_doorbell()?;
        ring.ring.submit()?;
        Ok(ring)
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    fn arm_doorbell(&mut self) -> io::Result<()> {
        let poll = opcode::PollAdd::new(Fd(self.doorbell.as_raw_fd()), PollFlags::IN.bits().into());
        // SAFETY: a poll has no buffer, and the descriptor lives as long as the ring.
        unsafe { self.push(&poll.build().user_data(DOORBELL)) }
    }

    /// # Safety
    ///
    /// The entry's buffer must stay valid, and be left alone, until its completion is reaped.
    unsafe fn push(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.ring.submission().push(entry) }.map_err(io::Error::other)
    }

    /// Submits what is queued, and waits up to `wait` for a completion.
    fn enter(&mut self, wait: Option<Duration>) -> io::Result<()> {
        let entered = match wait {
            Some(wait) => self
                .ring
                .submitter()
                .submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(wait))),
            None if self.ring.submission().is_empty() => Ok(0),
            None => self.ring.submit(),
        };
        match entered.as_ref().map_err(Errno::from_io_error) {
            Ok(_) | Err(Some(Errno::TIME | Errno::INTR | Errno::BUSY | Errno::AGAIN)) => Ok(()),
            Err(_) => entered.map(drop),
        }
    }

    pub(super) fn drive(
        self,
        scheduler: &mut Scheduler<'_>,
        executor: &Executor<'_>,
    ) -> io::Result<()> {
        let ((to_side, side_jobs), (side_results, from_side)) = (mpsc::channel(), mpsc::channel());
        let doorbell = self.doorbell.try_clone()?;
        std::thread::scope(|scope| {
            // Discards, zeroing and resizes are the disk's own business. Done here, they would keep
            // other completions from being seen on time.
            std::thread::Builder::new().name("iolog-side".into()).spawn_scoped(
                scope,
                move || {
                    for (slot, job) in side_jobs {
                        let result = executor.call(&job, &mut Buffer::default());
                        // Both fail only when the ring has, and then nobody is waiting.
                        let _ = side_results.send((slot, job, Instant::now(), result));
                        let _ = rustix::io::write(&doorbell, &1u64.to_ne_bytes());
                    }
                },
            )?;
            let slots = ManuallyDrop::new((0..self.depth).map(|_| Slot::default()).collect());
            let (free, reaped) = ((0..self.depth).collect(), Vec::new());
            let mut submissions = Submissions {
                ring: self,
                scheduler,
                executor,
                slots,
                free,
                reaped,
                to_side,
                from_side,
            };
            submissions.run()?;
            drop(ManuallyDrop::into_inner(submissions.slots));
            Ok(())
        })
    }
}

impl Submissions<'_, '_> {
    fn run(&mut self) -> io::Result<()> {
        loop {
            let wait = match self.scheduler.next() {
                Next::Issue(job, ticket) => {
                    self.begin(job, ticket)?;
                    // At once: gathering a batch would leave the device idle meanwhile.
                    None
                }
                Next::WaitUntil(due) => clock::sleep_before(due),
                Next::WaitForCompletion => Some(clock::LONGEST_WAIT),
                Next::WaitForInput if self.scheduler.in_flight() > 0 => Some(INPUT_POLL),
                Next::WaitForInput => {
                    self.scheduler.feed.wait(clock::LONGEST_WAIT);
                    continue;
                }
                Next::Done => return Ok(()),
            };
            self.ring.enter(wait)?;
            self.reap()?;
        }
    }

    fn begin(&mut self, job: Job, ticket: Ticket) -> io::Result<()> {
        let index = self.free.pop().ok_or_else(|| io::Error::other("more requests than slots"))?;
        let slot = &mut self.slots[index];
        let begun = self.executor.begin(&job, &mut slot.scratch);
        let task = slot.task.insert(Task { job: None, ticket, begun, done_bytes: 0 });
        if matches!(job.action, Action::Read(..) | Action::Write(..) | Action::Flush) {
            task.job = Some(job);
            return self.queue(index);
        }
        self.to_side.send((index, job)).map_err(|_| io::Error::other("its side thread has gone"))
    }

    /// Queues what is left of a slot's request.
    fn queue(&mut self, index: usize) -> io::Result<()> {
        let Slot { scratch, task: Some(Task { job: Some(job), done_bytes, .. }) } =
            &mut self.slots[index]
        else {
            return Ok(());
        };
        let file = Fd(self.ring.files[job.device()].as_raw_fd());
        let entry = match &job.action {
            Action::Read(extent, _) => {
                let rest = &mut scratch.bytes_mut()[*done_bytes..];
                let read = opcode::Read::new(file, rest.as_mut_ptr(), rest.len() as u32);
                read.offset(extent.offset_bytes + *done_bytes as u64).build()
            }
            Action::Write(extent, data) => {
                let rest = &write_data(data, scratch)[*done_bytes..];
                let flags = if job.logged.flags.fua { ReadWriteFlags::DSYNC.bits() } else { 0 };
                let write = opcode::Write::new(file, rest.as_ptr(), rest.len() as u32)
                    .rw_flags(flags.cast_signed());
                write.offset(extent.offset_bytes + *done_bytes as u64).build()
            }
            _ => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
        };
        // SAFETY: the buffer is on the heap and owned by the slot, which is not touched again until
        // this entry's completion is reaped, and is leaked if that never happens.
        unsafe { self.ring.push(&entry.user_data(index as u64)) }
    }

    fn reap(&mut self) -> io::Result<()> {
        let mut reaped = std::mem::take(&mut self.reaped);
        reaped.extend(self.ring.ring.completion().map(|entry| (entry.user_data(), entry.result())));
        // One time for all of them, taken before any is judged.
        let now = Instant::now();
        for (user_data, result) in reaped.drain(..) {
            if user_data == DOORBELL {
                self.answer_doorbell()?;
            } else {
                self.advance(user_data as usize, result, now)?;
            }
        }
        self.reaped = reaped;
        Ok(())
    }

    fn answer_doorbell(&mut self) -> io::Result<()> {
        // It only resets the count, which may be zero already.
        let _ = rustix::io::read(&self.ring.doorbell, &mut [0; 8]);
        while let Ok((index, job, finished, result)) = self.from_side.try_recv() {
            if let Some(task) = &mut self.slots[index].task {
                task.job = Some(job);
            }
            self.end(index, finished, result);
        }
        self.ring.arm_doorbell()
    }

    fn advance(&mut self, index: usize, result: i32, now: Instant) -> io::Result<()> {
        let Some(Task { job: Some(job), done_bytes, .. }) = &mut self.slots[index].task else {
            return Ok(());
        };
        *done_bytes += result.max(0) as usize;
        let result = match result {
            ..0 if matches!(Errno::from_raw_os_error(-result), Errno::INTR | Errno::AGAIN) => {
                return self.queue(index);
            }
            ..0 => Err(io::Error::from_raw_os_error(-result)),
            _ if *done_bytes as u64 >= job.action.op().length_bytes() => Ok(()),
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends early")),
            _ => return self.queue(index),
        };
        self.end(index, now, result);
        Ok(())
    }

    fn end(&mut self, index: usize, finished: Instant, result: io::Result<()>) {
        let slot = &mut self.slots[index];
        if let Some(Task { job: Some(job), ticket, begun, .. }) = slot.task.take() {
            let report = self.executor.end(&job, &mut slot.scratch, begun, finished, result);
            self.scheduler.finish(&job, ticket, report);
            self.free.push(index);
        }
    }
}
