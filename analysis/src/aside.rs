//! A walk whose events are used on another core, while the next ones are decoded on this one.

use std::sync::mpsc::{self, sync_channel};

use iolog::{
    Body, Complete, Content, Errno, Error, Event, Extent, Flags, Op, OwnedEvent, Result, Source,
    Start, Started, Window,
};

use crate::walk::walk;

/// Each batch can cost a wake-up, which in a VM takes as long as hundreds of events.
const BATCH_EVENTS: usize = 4096;
/// Since these can be large.
const BATCH_RARE_EVENTS: usize = 256;
const BACKLOG_BATCHES: usize = 4;

/// A read, a write or a plain completion, in less room than an [`Event`], since it must cross between cores.
#[derive(Clone, Copy)]
struct Usual {
    number: u64,
    time_ns: Option<u64>,
    id: u64,
    inside: bool,
    step: Step,
}

#[derive(Clone, Copy)]
enum Step {
    Start { is_write: bool, extent: Extent, flags: Flags, stack: Option<u32> },
    Complete(Result<(), Errno>, Started),
}

#[derive(Default)]
struct Batch {
    usual: Vec<Usual>,
    /// Each with how many usual ones come before it, and whether it is inside.
    rare: Vec<(usize, OwnedEvent, bool)>,
}

/// Like [`walk`], but `visit` may be shown no payloads and no registers.
pub(crate) fn walk_aside(
    source: &mut dyn Source,
    window: Window,
    mut visit: impl FnMut(&Event<'_>, bool) -> Result<()> + Send,
) -> Result<()> {
    let busy_cores = 1 + usize::from(source.has_own_thread());
    if std::thread::available_parallelism().is_ok_and(|cores| cores.get() <= busy_cores) {
        return walk(source, window, visit);
    }
    let ((send, full), (give_back, spare)) =
        (sync_channel::<Batch>(BACKLOG_BATCHES), mpsc::channel());
    std::thread::scope(|scope| {
        let visitor = std::thread::Builder::new().name("iolog-count".into()).spawn_scoped(
            scope,
            move || {
                for mut batch in full {
                    batch.empty_into(&mut visit)?;
                    // After the last batch nobody needs it.
                    let _ = give_back.send(batch);
                }
                Ok(())
            },
        )?;
        let (mut batch, send) = (Batch::default(), send);
        let walked = walk(source, window, |event, inside| {
            batch.push(event, inside);
            if batch.usual.len() < BATCH_EVENTS && batch.rare.len() < BATCH_RARE_EVENTS {
                return Ok(());
            }
            let next = spare.try_recv().unwrap_or_default();
            send.send(std::mem::replace(&mut batch, next)).map_err(Error::invalid)
        });
        // A send fails only after the visitor has, whose error concerns an earlier event and so comes first.
        let _ = send.send(batch);
        drop(send);
        visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(walked)
    })
}

impl Batch {
    fn empty_into(&mut self, visit: &mut impl FnMut(&Event<'_>, bool) -> Result<()>) -> Result<()> {
        let mut first = 0;
        for rare in self.rare.drain(..).map(Some).chain([None]) {
            let end = rare.as_ref().map_or(self.usual.len(), |rare| rare.0);
            self.usual[first..end]
                .iter()
                .try_for_each(|usual| visit(&usual.event(), usual.inside))?;
            rare.iter().try_for_each(|(_, owned, inside)| visit(&owned.event(), *inside))?;
            first = end;
        }
        self.usual.clear();
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, event: &Event<'_>, inside: bool) {
        let usual =
            |id, step| Usual { number: event.number, time_ns: event.time_ns, id, inside, step };
        match event.body {
            Body::Start(Start {
                id,
                op: op @ (Op::Read(extent) | Op::Write(extent)),
                flags,
                stack,
                ..
            }) => {
                let is_write = matches!(op, Op::Write(_));
                self.usual.push(usual(id, Step::Start { is_write, extent, flags, stack }));
            }
            Body::Complete(Complete {
                id,
                status,
                foreign_status: None,
                transferred_bytes: None,
                start: Some(start),
                ..
            }) => {
                self.usual.push(usual(id, Step::Complete(status, start)));
            }
            _ => self.rare.push((self.usual.len(), event.into(), inside)),
        }
    }
}

impl Usual {
    #[inline(always)]
    fn event(&self) -> Event<'static> {
        let body = match self.step {
            Step::Start { is_write, extent, flags, stack } => {
                let op = if is_write { Op::Write(extent) } else { Op::Read(extent) };
                let mut start = Start::new(self.id, op, flags, Content::None);
                start.stack = stack;
                Body::Start(start)
            }
            Step::Complete(status, start) => {
                let mut complete = Complete::new(self.id, status);
                complete.start = Some(start);
                Body::Complete(complete)
            }
        };
        let mut event = Event::new(self.time_ns, body);
        event.number = self.number;
        event
    }
}
