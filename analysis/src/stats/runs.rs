//! Sorted ranges at a byte or two each, and their merging.

use std::hint::select_unpredictable;
use std::io::{self, BufRead, BufReader, BufWriter, Seek};
use std::ops::Range;

use tempfile::SpooledTempFile;

/// A longer run moves to a nameless temporary file.
const MAX_MEMORY_BYTES: usize = 256 << 10;
/// No two ranges of a run touch, so no gap is this.
const NEW_LENGTH: u64 = 0;

/// Ranges that are in order, apart and not empty.
///
/// Each is stored as its gap from the one before, behind [`NEW_LENGTH`] and its length if that
/// differs. The first length always does, so the first gap may be 0.
#[derive(Debug)]
pub(super) struct Run {
    bytes: SpooledTempFile,
    ranges: u64,
    /// The numbers count units of two to this power.
    shift: u32,
}

impl Run {
    /// Stores what `next` gives. No start or end may have a bit that `bits` lacks.
    #[inline]
    pub(super) fn new(
        bits: u64,
        mut next: impl FnMut() -> io::Result<Option<Range<u64>>>,
    ) -> io::Result<Self> {
        let mut out = BufWriter::new(SpooledTempFile::new(MAX_MEMORY_BYTES));
        let (shift, mut ranges, mut last) = (bits.trailing_zeros(), 0, 0..0);
        while let Some(range) = next()? {
            if range.end - range.start != last.end - last.start {
                leb128::write::unsigned(&mut out, NEW_LENGTH)?;
                leb128::write::unsigned(&mut out, (range.end - range.start) >> shift)?;
            }
            leb128::write::unsigned(&mut out, (range.start - last.end) >> shift)?;
            (ranges, last) = (ranges + 1, range);
        }
        let mut bytes = out.into_inner()?;
        bytes.rewind()?;
        Ok(Self { bytes, ranges, shift })
    }
}

/// A place in a run.
struct Cursor {
    bytes: BufReader<SpooledTempFile>,
    ranges_left: u64,
    shift: u32,
    range: Range<u64>,
}

impl Cursor {
    #[inline(always)]
    fn number(&mut self) -> io::Result<u64> {
        let (number, count) = match *self.bytes.buffer() {
            [low @ ..0x80, ..] => (low.into(), 1),
            [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
            _ => (leb128::read::unsigned(&mut self.bytes).map_err(io::Error::other)?, 0),
        };
        self.bytes.consume(count);
        Ok(number << self.shift)
    }

    /// Moves to the next range. `false` at the end.
    #[inline(always)]
    fn advance(&mut self) -> io::Result<bool> {
        let Some(ranges_left) = self.ranges_left.checked_sub(1) else { return Ok(false) };
        let (length, gap) = match self.number()? {
            NEW_LENGTH => (self.number()?, self.number()?),
            gap => (self.range.end - self.range.start, gap),
        };
        let start = self.range.end + gap;
        (self.range, self.ranges_left) = (start..start + length, ranges_left);
        Ok(true)
    }
}

/// Gives what several runs cover, as ranges that are in order and apart.
pub(super) struct Union {
    cursors: Vec<Cursor>,
    /// Node `n` is the lower of `2n` and `2n + 1`, and a leaf is a cursor's start and its
    /// index. Unlike a heap, this needs no branch that depends on the data.
    tournament: Vec<(u64, usize)>,
    /// The tournament's root.
    winner: (u64, usize),
}

/// No range starts there, since none is empty.
const ENDED: u64 = u64::MAX;

impl Union {
    pub(super) fn of(runs: impl Iterator<Item = Run>) -> io::Result<Self> {
        let begin = |Run { bytes, ranges, shift }| Cursor {
            bytes: BufReader::new(bytes),
            ranges_left: ranges,
            shift,
            range: 0..0,
        };
        let cursors: Vec<_> = runs.map(begin).collect();
        let tournament = vec![(ENDED, 0); 2 * cursors.len()];
        let mut union = Self { cursors, tournament, winner: (ENDED, 0) };
        for index in 0..union.cursors.len() {
            union.advance(index)?;
        }
        Ok(union)
    }

    #[inline(always)]
    fn advance(&mut self, index: usize) -> io::Result<()> {
        let mut node = self.cursors.len() + index;
        let cursor = &mut self.cursors[index];
        let mut lowest = (if cursor.advance()? { cursor.range.start } else { ENDED }, index);
        let tournament = &mut self.tournament[..];
        while node > 1 {
            tournament[node] = lowest;
            let other = tournament[node ^ 1];
            lowest = select_unpredictable(other.0 < lowest.0, other, lowest);
            node /= 2;
        }
        self.winner = lowest;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn next(&mut self) -> io::Result<Option<Range<u64>>> {
        let mut joined: Option<Range<u64>> = None;
        while let (start, index) = self.winner
            && start != ENDED
        {
            let range = &self.cursors[index].range;
            match &mut joined {
                Some(joined) if joined.end < range.start => break,
                Some(joined) => joined.end = joined.end.max(range.end),
                None => joined = Some(range.clone()),
            }
            self.advance(index)?;
        }
        Ok(joined)
    }
}
