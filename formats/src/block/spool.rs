//! Sorts any number of records by time, through a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use iolog::{Error, Extent, OpKind, Result};

use super::{Record, Step, name_of};
use crate::bytes::Fields;

const RECORD_BYTES: usize = 64;
/// How much of a run is in memory while it is being merged.
const READ_BYTES: u64 = 16 << 10;

fn encode(record: &Record, out: &mut Vec<u8>) {
    let Record { time_ns, extent, name, device, pid, cpu, sequence, errno, step, kind, .. } =
        *record;
    out.extend(
        [time_ns, extent.offset_bytes, extent.length_bytes].map(u64::to_le_bytes).as_flattened(),
    );
    out.extend([device, pid.unwrap_or(0), cpu, sequence].map(u32::to_le_bytes).as_flattened());
    let ([low, high], kind) = (errno.to_le_bytes(), kind.map_or(u8::MAX, |kind| kind as u8));
    let [a, b, c] = [record.flushes_first, record.is_write, record.fua].map(u8::from);
    out.extend([
        low,
        high,
        step as u8,
        kind,
        a,
        b,
        c,
        u8::from(record.is_unnamed) | u8::from(pid.is_some()) << 1,
    ]);
    out.extend(name);
}

fn decode(bytes: &[u8]) -> Record {
    let fields = Fields::little(bytes);
    Record {
        time_ns: fields.u64(0),
        extent: Extent::new(fields.u64(8), fields.u64(16)),
        device: fields.u32(24),
        pid: (bytes[47] & 2 != 0).then(|| fields.u32(28)),
        cpu: fields.u32(32),
        sequence: fields.u32(36),
        errno: fields.uint(40, 2) as u16,
        step: Step::ALL[usize::from(bytes[42])],
        kind: OpKind::ALL.get(usize::from(bytes[43])).copied(),
        flushes_first: bytes[44] != 0,
        is_write: bytes[45] != 0,
        fua: bytes[46] != 0,
        is_unnamed: bytes[47] & 1 != 0,
        lacks_brackets: false,
        name: name_of(&bytes[48..RECORD_BYTES]),
    }
}

struct Run {
    /// The next records, last first.
    loaded: Vec<Record>,
    stored: Range<u64>,
}

/// Takes records in chunks, and then gives them all in order. Equal times keep theirs.
#[derive(Default)]
pub(super) struct Spool {
    file: Option<File>,
    runs: Vec<Run>,
    /// The next time of each run, and its index.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    bytes: Vec<u8>,
}

fn explain(error: io::Error) -> Error {
    Error::in_temporary_folder(error).at("cannot sort the events")
}

impl Spool {
    /// Empties `chunk`. The last one stays in memory.
    pub(super) fn add(&mut self, chunk: &mut Vec<Record>, is_last: bool) -> Result<()> {
        if !chunk.is_sorted_by_key(Record::rank) {
            chunk.sort_by_key(Record::rank);
        }
        self.heads.extend(chunk.first().map(|first| Reverse((first.rank(), self.runs.len()))));
        let run = match is_last {
            true => Run { loaded: chunk.drain(..).rev().collect(), stored: 0..0 },
            false => Run { loaded: Vec::new(), stored: self.store(chunk).map_err(explain)? },
        };
        self.runs.push(run);
        Ok(())
    }

    fn store(&mut self, chunk: &mut Vec<Record>) -> io::Result<Range<u64>> {
        self.bytes.clear();
        chunk.drain(..).for_each(|record| encode(&record, &mut self.bytes));
        let opened = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let file = self.file.insert(opened);
        let start = file.stream_position()?;
        file.write_all(&self.bytes).map(|()| start..start + self.bytes.len() as u64)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Record>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let run = &mut self.runs[head.0.1];
        // One more is needed, for its time.
        if let Some(file) =
            self.file.as_mut().filter(|_| run.loaded.len() < 2 && !run.stored.is_empty())
        {
            self.bytes.resize(READ_BYTES.min(run.stored.end - run.stored.start) as usize, 0);
            let read = file
                .seek(SeekFrom::Start(run.stored.start))
                .and_then(|_| file.read_exact(&mut self.bytes));
            read.map_err(explain)?;
            run.stored.start += self.bytes.len() as u64;
            run.loaded.splice(..0, self.bytes.chunks(RECORD_BYTES).rev().map(decode));
        }
        let record = run.loaded.pop();
        match run.loaded.last() {
            Some(next) => head.0.0 = next.rank(),
            None => (run.loaded, _) = (Vec::new(), PeekMut::pop(head)),
        }
        Ok(record)
    }
}
