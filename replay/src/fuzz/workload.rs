//! A sequence of requests that any bytes stand for.

use std::fmt;
use std::io::{self, Read, Write};

use iolog::{
    Body, Complete, Content, Disk, Event, Extent, Header, OpKind, Payload, RangeMap, Result, Sink,
    Start, Writer,
};

use super::encoding::{Decoder, RECORD_BYTES, Step};
use super::oracle::Oracle;
use super::{Divergence, Settings};
use crate::generate::model::Model;
use crate::request::pattern;

/// The mark in a workload's log at which the backend was closed and opened again.
const REOPEN_MARK: &str = "reopen";

/// The closing reads reach this far around what was written, and are no longer than the piece.
const MARGIN_BYTES: u64 = 64;
const PIECE_BYTES: u64 = 1 << 20;

/// A sequence of valid requests. Any bytes are one, and a small change to them is a small change
/// to it.
///
/// With the `arbitrary` feature it can be a fuzz target's argument. The fuzzer's files are then
/// exactly its bytes.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Workload(Vec<u8>);

/// One line, because cargo-fuzz prints it after a failure, which must stay on the screen.
impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Workload({} bytes)", self.0.len())
    }
}

#[cfg(feature = "arbitrary")]
impl<'a> arbitrary::Arbitrary<'a> for Workload {
    fn arbitrary(input: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
        <&[u8]>::arbitrary(input).map(Self::from_bytes)
    }

    fn arbitrary_take_rest(input: arbitrary::Unstructured<'a>) -> arbitrary::Result<Self> {
        Ok(Self::from_bytes(input.take_rest()))
    }
}

/// The requests of a workload, whose ids count from 1.
struct Steps {
    all: Vec<Step>,
    /// How many come before the reopening, if there is one.
    before_reopening: usize,
}

impl Workload {
    /// No more than this many bytes mean anything.
    const MAX_BYTES: usize = 1024 * RECORD_BYTES;

    /// The workload that these bytes stand for.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes[..bytes.len().min(Self::MAX_BYTES)].to_vec())
    }

    /// The workload in a fuzzer's file. It reads no more than can mean anything.
    pub fn read(input: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        input.take(Self::MAX_BYTES as u64).read_to_end(&mut bytes).map(|_| Self(bytes))
    }

    /// Runs it on a blank disk of the settings' size, beside a model, and then reads back all that
    /// it wrote. Discarded bytes may be old or zero.
    pub fn check(&self, settings: &Settings, disk: &dyn Disk) -> Result<(), Divergence> {
        let settings = settings.clone().reopens(false);
        Oracle::new(&settings).run(&self.steps(&settings).all, disk)
    }

    /// Like [`check`](Self::check), and then flushes, has `reopen` close and open the disk, and
    /// reads it all back again.
    pub fn check_reopening<D: Disk>(
        &self,
        settings: &Settings,
        disk: D,
        reopen: impl FnOnce(D) -> io::Result<D>,
    ) -> Result<(), Divergence> {
        let settings = settings.clone().reopens(true);
        let (steps, mut oracle) = (self.steps(&settings), Oracle::new(&settings));
        let (before, after) = steps.all.split_at(steps.before_reopening);
        oracle.run(before, &disk)?;
        let disk = reopen(disk)
            .map_err(|error| oracle.divergence(format_args!("reopening failed: {error}")))?;
        oracle.is_reopened = true;
        oracle.run(after, &disk)
    }

    /// Writes it as a native log whose reads hold what the model says, so that a replay finds what
    /// [`check`](Self::check) found. Give the [settings of the divergence](Divergence::settings).
    /// The mark `reopen` stands where the backend was closed and opened again.
    pub fn write_log(&self, settings: &Settings, out: impl Write) -> Result<()> {
        let mut header = Header::default();
        (header.read_payload, header.write_payload) = (Payload::Data, Payload::Data);
        header.disk_size_bytes = Some(settings.size_bytes());
        header.metadata.push(("iolog.fuzz".into(), settings.to_string()));
        let (steps, mut writer) = (self.steps(settings), Writer::new(out, &header)?);
        let (mut model, mut bytes) = (Model::default(), Vec::new());
        for (step, id) in steps.all.iter().zip(1..) {
            let (extent, op) = (step.extents[0], step.op());
            let (mut start, mut complete) =
                (Start::new(id, op, step.flags(), Content::None), Complete::new(id, Ok(())));
            if step.kind == OpKind::Write {
                bytes.resize(extent.length_bytes as usize, 0);
                pattern::fill(&mut bytes, id, extent.offset_bytes);
                start.content = Content::Data(&bytes);
            } else if step.kind == OpKind::Read {
                model.read(extent, &mut bytes);
                complete.content = Content::Data(&bytes);
            }
            model.apply(id, &op);
            let mark = (settings.reopens && id == steps.before_reopening as u64)
                .then_some(Body::Mark(REOPEN_MARK));
            let mut bodies = [Body::Start(start), Body::Complete(complete)].into_iter().chain(mark);
            bodies.try_for_each(|body| writer.write_event(&Event::new(None, body)))?;
        }
        writer.finish().map(drop)
    }

    fn steps(&self, settings: &Settings) -> Steps {
        let mut decoder = Decoder::new(settings);
        let records = self.0.chunks(RECORD_BYTES).take(settings.most_requests);
        let padded =
            records.map(|record| std::array::from_fn(|at| record.get(at).copied().unwrap_or(0)));
        let mut all: Vec<_> = padded.filter_map(|record| decoder.step(record)).collect();
        let reads = closing_reads(&all, settings, settings.align(decoder.size_bytes));
        all.extend(&reads);
        if settings.reopens {
            all.push(Step::plain(OpKind::Flush, Extent::default()));
        }
        let before_reopening = all.len();
        all.extend(reads.iter().filter(|_| settings.reopens));
        Steps { all, before_reopening }
    }
}

/// Reads of all that was ever written, of its surroundings, and of where 32 bits would have put it.
fn closing_reads(steps: &[Step], settings: &Settings, size_bytes: u64) -> Vec<Step> {
    let mut ranges = RangeMap::new();
    for written in
        steps.iter().filter(|step| step.kind == OpKind::Write).map(|step| step.extents[0])
    {
        let aliased_bytes = u64::from(written.offset_bytes as u32);
        for offset_bytes in [written.offset_bytes]
            .into_iter()
            .chain((aliased_bytes != written.offset_bytes).then_some(aliased_bytes))
        {
            let end_bytes = settings.align(
                offset_bytes + written.length_bytes + MARGIN_BYTES + settings.alignment_bytes - 1,
            );
            ranges.insert(
                Extent::between(
                    settings.align(offset_bytes.saturating_sub(MARGIN_BYTES)),
                    end_bytes.min(size_bytes),
                ),
                (),
            );
        }
    }
    let piece_bytes = PIECE_BYTES.next_multiple_of(settings.alignment_bytes);
    ranges
        .iter()
        .flat_map(|range| range.0.blocks(piece_bytes))
        .map(|piece| Step::plain(OpKind::Read, piece))
        .collect()
}
