//! Reads log-writes logs.

use std::io::{self, BufReader, Read};

use iolog::{
    End, Error, ErrorKind, Extent, Flags, Header, OpKind, Ordering, Payload, Result, Source, limits,
};

use super::{DISCARD, FIELDS_BYTES, FLUSH, FUA, MAGIC, MARK, METADATA};
use crate::assembly::{Assembly, Decoded, Decoder, Found, Request};
use crate::input::Input;

/// The four numbers at the beginning of a sector.
fn fields(sector: &[u8]) -> [u64; 4] {
    let (words, _) = sector.as_chunks();
    std::array::from_fn(|i| words.get(i).map_or(0, |word| u64::from_le_bytes(*word)))
}

enum Entry {
    Mark(String),
    /// Whether it flushes first, and then its change.
    Requests(bool, Option<Request>),
}

struct Importer {
    input: BufReader<Input>,
    sector_bytes: u64,
    entry_count: u64,
    entries_read: u64,
    position_bytes: u64,
    last_id: u64,
    has_end_mark: bool,
}

pub(crate) fn open(input: Input) -> Result<Box<dyn Source + Send>> {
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
        let message = format_args!("log-writes version {version} is unknown");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if !sector_bytes.is_power_of_two() || !(FIELDS_BYTES as u32..1 << 24).contains(&sector_bytes) {
        return Err(Error::damaged(format_args!(
            "its superblock gives the impossible sector size {sector_bytes}"
        )));
    }
    let mut header = Header::default();
    (header.ordering, header.write_payload) = (Ordering::Serial, Payload::Data);
    header.sector_size_bytes = Some(sector_bytes);
    let mut importer = Importer {
        input: BufReader::with_capacity(64 << 10, input),
        sector_bytes: sector_bytes.into(),
        entry_count,
        entries_read: 0,
        position_bytes: 0,
        last_id: 0,
        has_end_mark: false,
    };
    importer.read(importer.sector_bytes, &mut Vec::new())?;
    Ok(Assembly::boxed(importer, header, Found::default()))
}

impl Importer {
    /// Reads into `data`, which grows only as bytes really come. `false` if the input ends first.
    fn read(&mut self, length_bytes: u64, data: &mut Vec<u8>) -> Result<bool> {
        data.clear();
        let got = (&mut self.input).take(length_bytes).read_to_end(data)? as u64;
        self.position_bytes += got;
        Ok(got == length_bytes)
    }

    /// An input that ends first is not taken as cut off, since a damaged length looks the same.
    fn read_zeros(&mut self, length_bytes: u64, data: &mut Vec<u8>) -> Result<bool> {
        for piece in Extent::new(0, length_bytes).blocks(1 << 20) {
            if !self.read(piece.length_bytes, data)? || !iolog::sparse::is_zero(data) {
                let what = "bytes of payload in one request";
                limits::check(length_bytes, limits::PAYLOAD_BYTES, what)?;
            }
        }
        Ok(true)
    }

    /// `None` if the input ends inside the entry.
    fn read_entry(&mut self, data: &mut Vec<u8>) -> Result<Option<Entry>> {
        if !self.read(self.sector_bytes, data)? {
            return Ok(None);
        }
        let entry = self.parse_entry(data)?;
        let Entry::Requests(_, Some(change)) = entry else { return Ok(Some(entry)) };
        let is_whole = match change.kind {
            OpKind::Write => self.read(change.extent.length_bytes, data)?,
            OpKind::WriteZeroes => self.read_zeros(change.extent.length_bytes, data)?,
            _ => true,
        };
        Ok(is_whole.then_some(entry))
    }

    fn parse_entry(&self, data: &[u8]) -> Result<Entry> {
        let ([sector, count, flags, inline_bytes], inline) = (fields(data), &data[FIELDS_BYTES..]);
        if flags & !(FLUSH | FUA | DISCARD | MARK | METADATA) != 0 {
            return Err(Error::damaged(format_args!("it has the unknown flags {flags:#x}")));
        }
        if flags & MARK != 0 {
            let name = usize::try_from(inline_bytes).ok().and_then(|length| inline.get(..length));
            let name = name.filter(|_| count == 0 && flags & (FLUSH | DISCARD) == 0);
            let name = name.ok_or_else(|| Error::damaged("it is a malformed mark"))?;
            return Ok(Entry::Mark(escape_non_utf8(name)));
        }
        // With no checksum, the padding is what shows that the entries have lost their step.
        if (flags == 0 && count == 0) || inline.first().is_some_and(|&byte| byte != 0) {
            return Err(Error::damaged("no entry is there, although the superblock counts one"));
        }
        if count == 0 {
            return Ok(Entry::Requests(flags & FLUSH != 0, None));
        }
        let in_bytes = |sectors: u64| sectors.checked_mul(self.sector_bytes);
        let (offset_bytes, length_bytes) = (in_bytes(sector).zip(in_bytes(count)))
            .ok_or_else(|| Error::damaged("its sectors overflow 2^64 bytes"))?;
        let kind = match flags & DISCARD {
            // The format has no other way to hold a write-zeroes.
            0 if length_bytes > limits::PAYLOAD_BYTES => OpKind::WriteZeroes,
            0 => OpKind::Write,
            _ => OpKind::Discard,
        };
        let (extent, fua) = (Extent::new(offset_bytes, length_bytes), flags & FUA != 0);
        let change = Request::new(kind, extent, Flags::ASYNC.with_fua(fua));
        Ok(Entry::Requests(flags & FLUSH != 0, Some(change)))
    }

    /// The count is trusted, but the user hears if it seems to lag.
    fn finish(&mut self, found: &mut Found) -> Result<End> {
        let more = self.read(self.sector_bytes, &mut found.data)?
            && !self.has_end_mark
            && self.parse_entry(&found.data).is_ok();
        if self.input.get_ref().has_checksum_at_end() {
            io::copy(&mut self.input, &mut io::sink())?;
        }
        if !more {
            return Ok(End::Clean);
        }
        found.warn(format_args!(
            "more entries seem to follow the {} that the superblock counts; they were not read, \
             because they may be left from an earlier run",
            self.entry_count
        ));
        Ok(End::CutOff)
    }
}

fn escape_non_utf8(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

impl Decoder for Importer {
    fn step(&mut self, found: &mut Found) -> Result<Option<End>> {
        let (read, count, at_bytes) = (self.entries_read, self.entry_count, self.position_bytes);
        if read == count {
            return self.finish(found).map(Some);
        }
        self.entries_read += 1;
        let entry = self.read_entry(&mut found.data);
        match entry.map_err(|error| error.at(format_args!("entry {read} at byte {at_bytes}")))? {
            None => {
                found.warn(format_args!("it holds {read} of the {count} entries that it counts"));
                return Ok(Some(End::CutOff));
            }
            Some(Entry::Mark(name)) => {
                self.has_end_mark = name == "dm-log-writes-end";
                found.push(None, Decoded::Mark(name.into()));
            }
            Some(Entry::Requests(flushes, change)) => {
                let flush = Request::new(OpKind::Flush, Extent::default(), Flags::ASYNC);
                for request in flushes.then_some(flush).into_iter().chain(change) {
                    self.last_id += 1;
                    let is_write = request.kind == OpKind::Write;
                    let start = if is_write { Decoded::StartWithTail } else { Decoded::Start };
                    found.push(None, start(self.last_id, request));
                    found.push(None, Decoded::Complete(self.last_id, Ok(())));
                }
            }
        }
        Ok(None)
    }
}
