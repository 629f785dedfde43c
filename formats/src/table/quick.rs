//! Reads a row as programs write it, in one pass.
//!
//! It declines a row with quotes, spaces, rare spellings or any fault. That goes to
//! [`RowText`](super::row::RowText), which alone decides what is tolerated and words the errors.

use iolog::{Flags, OpKind, limits};

use super::layout::{Layout, Role};
use super::row::{Row, Texts, What, common_op, extent, msr_time_ns};
use crate::Format;
use crate::assembly::Request;
use crate::words::{leading_number, leading_scaled};

pub(super) struct QuickRows {
    /// `None` for a column that is left out.
    columns: Vec<Option<Role>>,
    format: Format,
    delimiter: u8,
    time_unit_ns: u64,
    duration_unit_ns: u64,
    block_bytes: u64,
}

/// Whether the byte means nothing special anywhere in a cell.
#[inline(always)]
fn is_plain(byte: u8) -> bool {
    matches!(byte, b'('..=b'~')
}

impl QuickRows {
    pub(super) fn new(layout: &Layout, block_bytes: u64) -> Self {
        Self {
            columns: layout.columns(),
            format: layout.format,
            delimiter: layout.delimiter,
            time_unit_ns: layout.time_unit_ns.unwrap_or(1),
            duration_unit_ns: layout.duration_unit_ns.unwrap_or(1),
            block_bytes,
        }
    }

    /// Reads the line that is the first `length` bytes of `text`. The bytes after it only make
    /// it possible to read eight at a time.
    #[inline(always)]
    pub(super) fn parse<'a>(&self, text: &'a [u8], length: usize) -> Option<(Row, Texts<'a>)> {
        let mut request = Request::new(OpKind::Read, Default::default(), Flags::ASYNC);
        let (mut time_ns, mut duration_ns, mut errno) = (None, None, None);
        let (mut offset, mut size, mut name) = (0, 0, &[][..]);
        let (mut texts, mut at) = (Texts::default(), 0);
        for &role in &self.columns {
            let (rest, line_left) = (text.get(at..)?, length.checked_sub(at)?);
            let is_empty = || line_left == 0 || rest[0] == self.delimiter;
            let word = || {
                let ends = |&byte: &u8| byte == self.delimiter || !is_plain(byte);
                &rest[..rest.iter().position(ends).unwrap_or(rest.len())]
            };
            let small = || {
                let (value, count) = leading_number(rest)?;
                Some((u32::try_from(value).ok()?, count))
            };
            let flag = || match rest.first()? {
                b'0' => Some((false, 1)),
                b'1' => Some((true, 1)),
                _ => None,
            };
            let count;
            match role {
                Some(Role::Offset) => (offset, count) = leading_number(rest)?,
                Some(Role::Length) => (size, count) = leading_number(rest)?,
                Some(Role::Op) => {
                    count = word().len();
                    request.kind = common_op(&rest[..count], self.format)?;
                }
                Some(Role::Device) => (texts.device, count) = with_length(word()),
                Some(Role::Host) => (texts.host, count) = with_length(word()),
                Some(Role::Name) => (name, count) = with_length(word()),
                Some(Role::Id) | None => count = word().len(),
                Some(_) if self.format == Format::Csv && is_empty() => count = 0,
                Some(Role::Time) => {
                    (time_ns, count) = span_ns(rest, self.time_unit_ns).map(some)?;
                    texts.time = &rest[..count];
                }
                Some(Role::Duration) => {
                    (duration_ns, count) = span_ns(rest, self.duration_unit_ns).map(some)?;
                    texts.duration = &rest[..count];
                }
                Some(Role::Error) => (errno, count) = small().map(some)?,
                Some(Role::Pid) => (request.flags.origin, count) = small().map(some)?,
                Some(Role::Queue) => (request.flags.queue, count) = small()?,
                Some(Role::Fua) => (request.flags.fua, count) = flag()?,
                Some(Role::Async) => (request.flags.asynchronous, count) = flag()?,
                Some(Role::MayUnmap) => (request.may_unmap, count) = flag()?,
            }
            if count < line_left && rest[count] != self.delimiter {
                return None;
            }
            at += count + 1;
        }
        if at != length + 1 || name.len() as u64 > limits::MARK_BYTES {
            return None;
        }
        request.extent = extent(self.format, offset, size, self.block_bytes)?;
        if self.format == Format::Msr {
            time_ns = Some(msr_time_ns(time_ns?)?);
        }
        let name = if name.is_empty() { None } else { Some(str::from_utf8(name).ok()?.into()) };
        Some((Row { what: What::Request(request), time_ns, duration_ns, errno, name }, texts))
    }
}

#[inline(always)]
fn span_ns(text: &[u8], unit_ns: u64) -> Option<(u64, usize)> {
    if !matches!(unit_ns, 1 | 100) {
        return leading_scaled(text, unit_ns, false);
    }
    let (value, count) = leading_number(text)?;
    Some((value.checked_mul(unit_ns)?, count))
}

#[inline(always)]
fn with_length(word: &[u8]) -> (&[u8], usize) {
    (word, word.len())
}

#[inline(always)]
fn some<T>((value, count): (T, usize)) -> (Option<T>, usize) {
    (Some(value), count)
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::super::cells::{Cells, DELIMITERS};
    use super::super::row::RowText;
    use super::*;

    const TABLES: [(Format, &str); 9] = [
        (Format::Msr, "1,hm,0,Write,0,512,8"),
        (Format::Alibaba, "7,W,0,512,1"),
        (Format::Tencent, "1,0,8,1,7"),
        (Format::Spc, "0,0,512,w,0.5"),
        (Format::Systor, "1.5,0.5,W,0,0,512"),
        (Format::Systor, "size,note,offset,lun,iotype,response,timestamp"),
        (Format::Csv, "op,offset,length"),
        (Format::Csv, "note,latency_ms,name,op,time_s,offset,device,length,queue"),
        (
            Format::Csv,
            "id,time_ns,op,offset,length,duration_ns,error,fua,async,may_unmap,queue,pid,name",
        ),
    ];
    const ODD: [&str; 16] =
        ["", " ", "\"", "'=", "#", ".", ",", ";", "\t", "|", "-", ".0", "e3", "0x", "é", "9"];

    fn digits(rng: &mut Xoshiro256PlusPlus, most: usize) -> String {
        let most = if rng.random_ratio(1, 10) { 22 } else { most };
        (0..rng.random_range(1..=most)).map(|_| char::from(rng.random_range(b'0'..=b'9'))).collect()
    }

    fn cell(rng: &mut Xoshiro256PlusPlus, role: Option<Role>) -> String {
        let mut pick = |words: &[&str]| words[rng.random_range(0..words.len())].to_owned();
        let mut cell = match role {
            Some(Role::Op) => pick(&["R", "w", "Read", "write", "0", "1", "flush", "mark"]),
            Some(Role::Fua | Role::Async | Role::MayUnmap) => pick(&["0", "1", ""]),
            Some(Role::Host | Role::Name) | None => pick(&["Hm", "kworker/0:1", "=1", ""]),
            Some(Role::Time | Role::Duration) if rng.random_ratio(1, 3) => {
                format!("{}.{}", digits(rng, 10), digits(rng, 9))
            }
            Some(Role::Offset) => digits(rng, 16),
            Some(_) => digits(rng, 9),
        };
        if rng.random_ratio(1, 12) {
            let (at, odd) = (rng.random_range(0..=cell.len()), ODD[rng.random_range(0..ODD.len())]);
            cell.replace_range(at..if rng.random() { at } else { cell.len() }, odd);
        }
        cell
    }

    #[test]
    fn what_it_takes_the_careful_reader_takes_alike() {
        let (mut rng, mut cells) = (Xoshiro256PlusPlus::seed_from_u64(1), Cells::default());
        for ((format, first), delimiter) in
            TABLES.into_iter().flat_map(|table| DELIMITERS.map(|delimiter| (table, delimiter)))
        {
            let separator = char::from(delimiter).to_string();
            let layout = Layout::of_line(format, first.replace(',', &separator).as_bytes());
            let layout = &layout.unwrap();
            let (quick, mut taken) = (QuickRows::new(layout, 512), 0);
            for _ in 0..10_000 {
                let mut row: Vec<_> =
                    quick.columns.iter().map(|&role| cell(&mut rng, role)).collect();
                if rng.random_ratio(1, 10) {
                    row.resize(rng.random_range(1..row.len() + 3), "1".into());
                }
                let line = row.join(&separator);
                // A last line is followed by whatever the buffer held before.
                let after = ["\n0,0,0,0,0", "", "1,1,1,1,1,1", ".5555555555", ",,,,,,,,,"];
                let text = format!("{line}{}", after[rng.random_range(0..after.len())]);
                let Some(found) = quick.parse(text.as_bytes(), line.len()) else { continue };
                cells.split(line.as_bytes(), delimiter).unwrap();
                let careful = RowText { layout, cells: &cells, line: line.as_bytes() };
                assert_eq!(found, (careful.parse(512).expect(&line), careful.texts()), "{line}");
                assert!(cells.len() > layout.last_place() && !line.starts_with('#'), "{line}");
                taken += 1;
            }
            assert!((150..9000).contains(&taken), "{first} with {separator:?}: {taken}");
        }
    }
}
