//! Reads the cells of one row.

use iolog::{Error, Extent, Flags, OpKind, Result, limits};

use super::GUARDED_STARTS;
use super::cells::Cells;
use super::layout::{Layout, Role};
use crate::Format;
use crate::assembly::Request;
use crate::words::{bad_number, number, quote, scaled};

/// 1970 in the 100 ns ticks since 1601 that Windows counts.
const UNIX_EPOCH_TICKS: u64 = 116_444_736_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum What {
    Request(Request),
    Mark,
    Gap,
}

#[derive(Debug, PartialEq)]
pub(super) struct Row {
    pub(super) what: What,
    pub(super) time_ns: Option<u64>,
    pub(super) duration_ns: Option<u64>,
    pub(super) errno: Option<u32>,
    /// A mark's, or the process's.
    pub(super) name: Option<Box<str>>,
}

/// The cells that are judged together with those of other rows.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Texts<'a> {
    pub(super) time: &'a [u8],
    pub(super) duration: &'a [u8],
    pub(super) host: &'a [u8],
    pub(super) device: &'a [u8],
}

pub(super) struct RowText<'a> {
    pub(super) layout: &'a Layout,
    pub(super) cells: &'a Cells,
    pub(super) line: &'a [u8],
}

#[inline(always)]
pub(super) fn common_op(cell: &[u8], format: Format) -> Option<OpKind> {
    match (cell, format) {
        (b"R" | b"r" | b"Read" | b"read", _) | (b"0" | b"0.0", Format::Tencent) => {
            Some(OpKind::Read)
        }
        (b"W" | b"w" | b"Write" | b"write", _) | (b"1" | b"1.0", Format::Tencent) => {
            Some(OpKind::Write)
        }
        _ => None,
    }
}

/// The bytes that an offset and a length in this format's units name, unless they overflow.
#[inline(always)]
pub(super) fn extent(format: Format, offset: u64, length: u64, block_bytes: u64) -> Option<Extent> {
    let (offset_unit, length_unit) = match format {
        Format::Tencent => (block_bytes, block_bytes),
        Format::Spc => (block_bytes, 1),
        _ => (1, 1),
    };
    let extent = Extent::new(offset.checked_mul(offset_unit)?, length.checked_mul(length_unit)?);
    extent.fits(u64::MAX).then_some(extent)
}

#[inline(always)]
pub(super) fn msr_time_ns(ticks: u64) -> Option<u64> {
    // Some copies count from the trace's start instead.
    ticks.checked_sub(UNIX_EPOCH_TICKS).unwrap_or(ticks).checked_mul(100)
}

#[cold]
fn op_by_name(cell: &[u8]) -> Result<Result<OpKind, What>> {
    let name = String::from_utf8_lossy(cell).trim().to_lowercase().replace([' ', '-'], "_");
    Ok(Ok(match name.as_str() {
        "" => return Err(Error::invalid("the operation is missing")),
        "r" => OpKind::Read,
        "w" => OpKind::Write,
        "sync" => OpKind::Flush,
        "trim" => OpKind::Discard,
        "mark" => return Ok(Err(What::Mark)),
        "gap" => return Ok(Err(What::Gap)),
        name => name.parse().map_err(|_| {
            Error::invalid(format_args!(
                "the operation {} is unknown: use read, write, flush, discard or write_zeroes",
                quote(cell)
            ))
        })?,
    }))
}

/// pandas writes whole numbers with `.0` in a column that has empty cells.
#[cold]
fn odd_number(what: &str, cell: &[u8]) -> Result<u64> {
    let text = cell.trim_ascii();
    let hex = str::from_utf8(text).ok().and_then(|text| text.strip_prefix("0x"));
    let value = match hex {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => number(text.strip_suffix(b".0").unwrap_or(text)),
    };
    value.ok_or_else(|| bad_number(what, cell))
}

impl<'a> RowText<'a> {
    #[inline(always)]
    pub(super) fn cell(&self, role: Role) -> &'a [u8] {
        self.cells.get(self.line, self.layout.place(role))
    }

    pub(super) fn texts(&self) -> Texts<'a> {
        let [time, duration, host, device] =
            [Role::Time, Role::Duration, Role::Host, Role::Device].map(|role| self.cell(role));
        Texts { time, duration, host, device }
    }

    #[inline(always)]
    fn whole(&self, role: Role, what: &str) -> Result<u64> {
        let cell = self.cell(role);
        number(cell).map_or_else(|| odd_number(what, cell), Ok)
    }

    #[inline(always)]
    fn small(&self, role: Role, what: &str) -> Result<Option<u32>> {
        match self.cell(role) {
            [] => Ok(None),
            cell => {
                self.whole(role, what)?.try_into().map(Some).map_err(|_| bad_number(what, cell))
            }
        }
    }

    #[inline(always)]
    fn flag(&self, role: Role, default: bool) -> Result<bool> {
        match self.cell(role) {
            [] => Ok(default),
            b"0" | b"0.0" => Ok(false),
            b"1" | b"1.0" => Ok(true),
            cell if cell.eq_ignore_ascii_case(b"false") || cell.eq_ignore_ascii_case(b"no") => {
                Ok(false)
            }
            cell if cell.eq_ignore_ascii_case(b"true") || cell.eq_ignore_ascii_case(b"yes") => {
                Ok(true)
            }
            cell => Err(Error::invalid(format_args!("the flag {} is not 0 or 1", quote(cell)))),
        }
    }

    #[inline(always)]
    fn span_ns(&self, role: Role, what: &str, unit_ns: Option<u64>) -> Result<Option<u64>> {
        match (self.cell(role), unit_ns) {
            ([], _) if role == Role::Duration && self.layout.format == Format::Msr => {
                Err(bad_number(what, b""))
            }
            ([], _) | (_, None) => Ok(None),
            // A fraction of these units is a thousands separator in disguise.
            (_, Some(unit_ns @ (1 | 100))) => {
                let ns = self.whole(role, what)?.checked_mul(unit_ns);
                ns.map(Some).ok_or_else(|| bad_number(what, self.cell(role)))
            }
            (cell, Some(unit_ns)) => {
                let is_grouped = self.layout.delimiter == b',' && cell.contains(&b',');
                let ns = scaled(cell, unit_ns).filter(|_| !is_grouped);
                ns.map(Some).ok_or_else(|| bad_number(what, cell))
            }
        }
    }

    #[inline]
    fn time_ns(&self) -> Result<Option<u64>> {
        match (self.span_ns(Role::Time, "time", self.layout.time_unit_ns)?, self.layout.format) {
            (time_ns, Format::Csv) => Ok(time_ns),
            (None, _) => Err(bad_number("time", b"")),
            (Some(ticks), Format::Msr) => msr_time_ns(ticks)
                .map(Some)
                .ok_or_else(|| bad_number("time", self.cell(Role::Time))),
            (time_ns, _) => Ok(time_ns),
        }
    }

    fn name(&self) -> Result<Option<Box<str>>> {
        let cell = self.cell(Role::Name);
        if cell.is_empty() {
            return Ok(None);
        }
        let text = String::from_utf8_lossy(cell).replace("\"\"", "\"");
        let text =
            text.strip_prefix('\'').filter(|t| t.starts_with(GUARDED_STARTS)).unwrap_or(&text);
        limits::check(text.len() as u64, limits::MARK_BYTES, "bytes in a name")?;
        Ok(Some(text.into()))
    }

    #[inline]
    fn request(&self, kind: OpKind, block_bytes: u64) -> Result<Request> {
        let (offset, length) = match kind {
            OpKind::Flush => (0, 0),
            OpKind::Resize => (0, self.whole(Role::Length, "length")?),
            _ => (self.whole(Role::Offset, "offset")?, self.whole(Role::Length, "length")?),
        };
        let extent = extent(self.layout.format, offset, length, block_bytes);
        let extent = extent.ok_or_else(|| Error::invalid("its range overflows 2^64 bytes"))?;
        let mut request = Request::new(kind, extent, Flags::ASYNC);
        if self.layout.format == Format::Csv {
            request.flags.fua = self.flag(Role::Fua, false)?;
            request.flags.asynchronous = self.flag(Role::Async, true)?;
            request.flags.queue = self.small(Role::Queue, "queue")?.unwrap_or(0);
            request.flags.origin = self.small(Role::Pid, "pid")?;
            request.may_unmap = self.flag(Role::MayUnmap, false)?;
        }
        Ok(request)
    }

    #[inline]
    pub(super) fn parse(&self, block_bytes: u64) -> Result<Row> {
        let (layout, count) = (self.layout, self.cells.filled_len());
        if count > layout.width {
            return Err(Error::invalid(format_args!(
                "it has {count} cells, but the table has {} columns; is there a separator in a number?",
                layout.width
            )));
        }
        let cell = self.cell(Role::Op);
        let op =
            common_op(cell, layout.format).map_or_else(|| op_by_name(cell), |kind| Ok(Ok(kind)))?;
        Ok(Row {
            what: match op {
                Ok(kind) => What::Request(self.request(kind, block_bytes)?),
                Err(other) => other,
            },
            time_ns: self.time_ns()?,
            duration_ns: self.span_ns(Role::Duration, "duration", layout.duration_unit_ns)?,
            errno: self.small(Role::Error, "error")?,
            name: self.name()?,
        })
    }
}

/// Tells a column of times with thousands separators from one with fractions: it has `999` and
/// `1,234`, and nothing that only fractions would give.
#[derive(Default)]
pub(super) struct Grouping {
    is_plain: bool,
    has_small: bool,
    has_grouped: bool,
}

impl Grouping {
    #[inline]
    pub(super) fn check(&mut self, cell: &[u8]) -> Result<()> {
        match cell {
            _ if self.is_plain => return Ok(()),
            [] => {}
            [whole @ .., b'.' | b',', _, _, _]
                if matches!(whole, [b'1'..=b'9', ..]) && whole.len() < 4 =>
            {
                self.has_grouped = true
            }
            _ if cell.len() < 4 && number(cell).is_some() => self.has_small |= cell != b"0",
            _ => self.is_plain = true,
        }
        if self.has_small && self.has_grouped {
            return Err(Error::invalid(format_args!(
                "with {}, its column may have thousands separators or fractions; write all its times with as many decimals",
                quote(cell)
            )));
        }
        Ok(())
    }
}
