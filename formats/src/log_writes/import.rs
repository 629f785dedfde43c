//! Reads log-writes logs.

use std::io::{self, BufReader, Read};

use iolog::{
    Body, Complete, Content, End, Error, ErrorKind, Event, Extent, Flags, Header, Op, Ordering,
    Payload, Result, Sequencer, Source, Start, limits,
};

use super::{DISCARD, FIELDS_BYTES, FLUSH, FUA, MAGIC, MARK, METADATA};
use crate::input::Input;

/// The four numbers at the beginning of a sector.
fn fields(sector: &[u8]) -> [u64; 4] {
    let (words, _) = sector.as_chunks();
    std::array::from_fn(|i| words.get(i).map_or(0, |word| u64::from_le_bytes(*word)))
}

/// What is left to give of the current entry. An entry can be a flush and then a write.
#[derive(Default)]
struct Pending {
    completion: bool,
    flush: bool,
    change: Option<Change>,
    mark: bool,
    fua: bool,
}

#[derive(Clone, Copy)]
enum Change {
    Write,
    /// A write too long for a payload. The format has no other way to hold a write-zeroes.
    Zeroes,
    Discard,
}

pub(crate) struct Importer {
    input: BufReader<Input>,
    header: Header,
    sequencer: Sequencer,
    sector_bytes: u64,
    entry_count: u64,
    entries_read: u64,
    position_bytes: u64,
    last_id: u64,
    pending: Pending,
    extent: [Extent; 1],
    data: Vec<u8>,
    mark: String,
    end: Option<End>,
    warnings: Vec<String>,
}

impl Importer {
    pub(crate) fn new(input: Input) -> Result<Self> {
        if !input.head().starts_with(&MAGIC) {
            return Err(Error::invalid(
                "it has no log-writes superblock; a writer killed before its first flush leaves none",
            ));
        }
        if input.head().len() < FIELDS_BYTES {
            return Err(Error::damaged("it ends inside its superblock"));
        }
        let [_, version, entry_count, sector_bytes] = fields(input.head());
        // The kernel leaves rubbish in the upper half.
        let sector_bytes = sector_bytes as u32;
        if version != 1 {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format_args!("log-writes version {version} is unknown"),
            ));
        }
        if !sector_bytes.is_power_of_two()
            || !(FIELDS_BYTES as u32..1 << 24).contains(&sector_bytes)
        {
            return Err(Error::damaged(format_args!(
                "its superblock gives the impossible sector size {sector_bytes}"
            )));
        }
        let mut header = Header::default();
        header.ordering = Ordering::Serial;
        header.write_payload = Payload::Data;
        header.sector_size_bytes = Some(sector_bytes);
        let mut importer = Self {
            input: BufReader::with_capacity(64 << 10, input),
            sequencer: Sequencer::new(&header),
            header,
            sector_bytes: sector_bytes.into(),
            entry_count,
            entries_read: 0,
            position_bytes: 0,
            last_id: 0,
            pending: Pending::default(),
            extent: Default::default(),
            data: Vec::new(),
            mark: String::new(),
            end: None,
            warnings: Vec::new(),
        };
        importer.read(importer.sector_bytes)?;
        Ok(importer)
    }

    /// Reads into `data`, which grows only as bytes really come. `false` if the input ends first.
    fn read(&mut self, length_bytes: u64) -> Result<bool> {
        self.data.clear();
        let got = (&mut self.input).take(length_bytes).read_to_end(&mut self.data)? as u64;
        self.position_bytes += got;
        Ok(got == length_bytes)
    }

    /// An input that ends first is no cut, since a damaged length looks the same.
    fn read_zeros(&mut self, length_bytes: u64) -> Result<()> {
        for piece in Extent::new(0, length_bytes).blocks(1 << 20) {
            if !self.read(piece.length_bytes)? || !iolog::sparse::is_zero(&self.data) {
                limits::check(
                    length_bytes,
                    limits::PAYLOAD_BYTES,
                    "bytes of payload in one request",
                )?;
            }
        }
        Ok(())
    }

    /// `false` if the input ends inside the entry.
    fn read_entry(&mut self) -> Result<bool> {
        if !self.read(self.sector_bytes)? {
            return Ok(false);
        }
        let pending = self.parse_entry()?;
        let is_whole = match pending.change {
            Some(Change::Write) => self.read(self.extent[0].length_bytes)?,
            Some(Change::Zeroes) => self.read_zeros(self.extent[0].length_bytes).map(|()| true)?,
            _ => true,
        };
        if !is_whole {
            return Ok(false);
        }
        self.pending = pending;
        self.entries_read += 1;
        Ok(true)
    }

    fn parse_entry(&mut self) -> Result<Pending> {
        let [sector, count, flags, inline_bytes] = fields(&self.data);
        let inline = &self.data[FIELDS_BYTES..];
        if flags & !(FLUSH | FUA | DISCARD | MARK | METADATA) != 0 {
            return Err(Error::damaged(format_args!("it has the unknown flags {flags:#x}")));
        }
        if flags & MARK != 0 {
            let name = usize::try_from(inline_bytes).ok().and_then(|length| inline.get(..length));
            let name = name.filter(|_| count == 0 && flags & (FLUSH | DISCARD) == 0);
            self.mark =
                escape_non_utf8(name.ok_or_else(|| Error::damaged("it is a malformed mark"))?);
            return Ok(Pending { mark: true, ..Pending::default() });
        }
        // With no checksum, the padding is what shows that the entries have lost their step.
        if (flags == 0 && count == 0) || inline.first().is_some_and(|&byte| byte != 0) {
            return Err(Error::damaged("no entry is there, although the superblock counts one"));
        }
        let mut pending =
            Pending { flush: flags & FLUSH != 0, fua: flags & FUA != 0, ..Pending::default() };
        if count == 0 {
            return Ok(pending);
        }
        let in_bytes =
            sector.checked_mul(self.sector_bytes).zip(count.checked_mul(self.sector_bytes));
        let (offset_bytes, length_bytes) =
            in_bytes.ok_or_else(|| Error::damaged("its sectors overflow 2^64 bytes"))?;
        self.extent = [Extent::new(offset_bytes, length_bytes)];
        pending.change = Some(match flags & DISCARD {
            0 if length_bytes > limits::PAYLOAD_BYTES => Change::Zeroes,
            0 => Change::Write,
            _ => Change::Discard,
        });
        Ok(pending)
    }

    /// The count is trusted, but the user hears if it seems to lag.
    fn finish(&mut self) -> Result<End> {
        let more = self.read(self.sector_bytes)?
            && self.mark != "dm-log-writes-end"
            && self.parse_entry().is_ok();
        if self.input.get_ref().has_checksum_at_end() {
            io::copy(&mut self.input, &mut io::sink())?;
        }
        if !more {
            return Ok(End::Clean);
        }
        self.warnings.push(format!(
            "more entries seem to follow the {} that the superblock counts; they were not read, \
             because they may be left from an earlier run",
            self.entry_count
        ));
        Ok(End::CutOff)
    }

    /// Makes sure that something is pending, unless the log has ended.
    fn advance(&mut self) -> Result<()> {
        while self.end.is_none()
            && matches!(
                self.pending,
                Pending { completion: false, flush: false, change: None, mark: false, .. }
            )
        {
            let (entry, at_bytes) = (self.entries_read, self.position_bytes);
            if entry == self.entry_count {
                self.end = Some(self.finish()?);
            } else if !self
                .read_entry()
                .map_err(|e| e.at(format_args!("entry {entry} at byte {at_bytes}")))?
            {
                self.warnings.push(format!(
                    "it holds {entry} of the {} entries that it counts",
                    self.entry_count
                ));
                self.end = Some(End::CutOff);
            }
        }
        Ok(())
    }
}

fn escape_non_utf8(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()))
        .collect()
}

impl Source for Importer {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        self.advance()?;
        let pending = &mut self.pending;
        let body = if std::mem::take(&mut pending.completion) {
            Body::Complete(Complete::new(self.last_id, Ok(())))
        } else if std::mem::take(&mut pending.mark) {
            Body::Mark(&self.mark)
        } else {
            let (op, content) = match std::mem::take(&mut pending.flush) {
                true => (Op::Flush, Content::None),
                false => match pending.change.take() {
                    Some(Change::Write) => (Op::Write(self.extent[0]), Content::Data(&self.data)),
                    Some(Change::Zeroes) => (
                        Op::WriteZeroes { extent: self.extent[0], may_unmap: false },
                        Content::None,
                    ),
                    Some(Change::Discard) => (Op::Discard(&self.extent), Content::None),
                    None => return Ok(None),
                },
            };
            pending.completion = true;
            self.last_id += 1;
            let flags = Flags::ASYNC.with_fua(pending.fua && op != Op::Flush);
            Body::Start(Start::new(self.last_id, op, flags, content))
        };
        let mut event = Event::new(None, body);
        let entry = self.entries_read.saturating_sub(1);
        self.sequencer
            .admit(&mut event)
            .map_err(|error| error.at(format_args!("entry {entry}")))?;
        Ok(Some(event))
    }

    fn end(&self) -> Option<End> {
        self.end
    }

    fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
