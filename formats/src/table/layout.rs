//! Which column holds what, told from a header row or from the look of a row of data.

use iolog::{Error, Result};

use super::cells::{Cells, DELIMITERS};
use crate::words::SECOND_NS;
use crate::{Format, Hint, TimeUnit};

/// What a column holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Time,
    Duration,
    Op,
    Offset,
    Length,
    Host,
    Device,
    Error,
    Fua,
    Async,
    MayUnmap,
    Queue,
    Pid,
    Name,
    Id,
}

/// A data set's columns in their usual order, named as a header names them.
fn columns(format: Format) -> &'static [(&'static str, Role)] {
    use Role::{Device, Duration, Host, Length, Offset, Op, Time};
    match format {
        Format::Msr => &[
            ("timestamp", Time),
            ("hostname", Host),
            ("disknumber", Device),
            ("type", Op),
            ("offset", Offset),
            ("size", Length),
            ("responsetime", Duration),
        ],
        Format::Alibaba => &[
            ("deviceid", Device),
            ("opcode", Op),
            ("offset", Offset),
            ("length", Length),
            ("timestamp", Time),
        ],
        Format::Tencent => &[
            ("timestamp", Time),
            ("offset", Offset),
            ("size", Length),
            ("iotype", Op),
            ("volumeid", Device),
        ],
        Format::Spc => &[
            ("asu", Device),
            ("lba", Offset),
            ("size", Length),
            ("opcode", Op),
            ("timestamp", Time),
        ],
        Format::Systor => &[
            ("timestamp", Time),
            ("response", Duration),
            ("iotype", Op),
            ("lun", Device),
            ("offset", Offset),
            ("size", Length),
        ],
        _ => &[],
    }
}

/// What a column of iolog's CSV holds, with the unit in its name.
fn csv_column(name: &str) -> Option<(Role, Option<u64>)> {
    let timed = [
        ("timestamp", Role::Time),
        ("time", Role::Time),
        ("duration", Role::Duration),
        ("latency", Role::Duration),
    ];
    for (stem, role) in timed {
        match name.strip_prefix(stem).map(|unit| (unit, unit.parse::<TimeUnit>())) {
            Some(("", _)) => return Some((role, None)),
            Some((_, Ok(unit))) => return Some((role, Some(unit.ns()))),
            _ => {}
        }
    }
    let role = match name {
        "op" | "operation" => Role::Op,
        "offset" | "offsetbytes" => Role::Offset,
        "length" | "lengthbytes" | "size" | "bytes" => Role::Length,
        "device" => Role::Device,
        "error" => Role::Error,
        "fua" => Role::Fua,
        "async" => Role::Async,
        "mayunmap" => Role::MayUnmap,
        "queue" => Role::Queue,
        "pid" => Role::Pid,
        "name" => Role::Name,
        "id" => Role::Id,
        _ => return None,
    };
    Some((role, None))
}

const ABSENT: usize = usize::MAX;
const ROLES: [Role; Role::Id as usize + 1] = {
    use Role::*;
    [
        Time, Duration, Op, Offset, Length, Host, Device, Error, Fua, Async, MayUnmap, Queue, Pid,
        Name, Id,
    ]
};

pub(super) struct Layout {
    pub(super) format: Format,
    pub(super) delimiter: u8,
    pub(super) is_named: bool,
    /// How many columns a row may have.
    pub(super) width: usize,
    /// `None` where the table does not say.
    pub(super) time_unit_ns: Option<u64>,
    pub(super) duration_unit_ns: Option<u64>,
    pub(super) ignored: Vec<String>,
    repeated: Option<String>,
    places: [usize; ROLES.len()],
}

/// Whether a cell was a number before a spreadsheet had it, so that the error can say so.
fn is_numeric(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_digit)
        && cell.iter().all(|byte| byte.is_ascii_digit() || b".,eE+- '".contains(byte))
}

impl Layout {
    fn new(format: Format, delimiter: u8) -> Self {
        let (time_unit_ns, duration_unit_ns) = match format {
            Format::Csv => (None, None),
            // Its times are read as ticks, because they overflow as nanoseconds since 1601.
            Format::Msr => (Some(1), Some(100)),
            Format::Alibaba => (Some(1000), None),
            _ => (Some(SECOND_NS), Some(SECOND_NS)),
        };
        Self {
            format,
            delimiter,
            is_named: false,
            width: if format == Format::Spc { usize::MAX } else { columns(format).len() },
            time_unit_ns,
            duration_unit_ns,
            ignored: Vec::new(),
            repeated: None,
            places: [ABSENT; ROLES.len()],
        }
    }

    #[inline(always)]
    pub(super) fn place(&self, role: Role) -> usize {
        self.places[role as usize]
    }

    /// The last column that is read.
    pub(super) fn last_place(&self) -> usize {
        self.places.into_iter().filter(|&place| place != ABSENT).max().unwrap_or(0)
    }

    /// What each column of a usual row holds.
    pub(super) fn columns(&self) -> Vec<Option<Role>> {
        let count = if self.width == usize::MAX { self.last_place() + 1 } else { self.width };
        (0..count).map(|place| ROLES.into_iter().find(|&role| self.place(role) == place)).collect()
    }

    /// Whether a later header changes nothing.
    pub(super) fn is_like(&self, first: &Self) -> bool {
        let agree =
            |own: Option<u64>, other| own.is_none() || own == other || self.format != Format::Csv;
        (self.delimiter, self.places) == (first.delimiter, first.places)
            && agree(self.time_unit_ns, first.time_unit_ns)
            && agree(self.duration_unit_ns, first.duration_unit_ns)
    }

    pub(super) fn has(&self, role: Role) -> bool {
        self.place(role) != ABSENT
    }

    /// The layout that this line shows, as a header or as data of `format`.
    pub(super) fn of_line(format: Format, line: &[u8]) -> Option<Self> {
        let mut cells = Cells::default();
        DELIMITERS.into_iter().find_map(|delimiter| {
            cells.split(line, delimiter).ok().filter(|()| cells.len() > 2)?;
            let row: Vec<_> = (0..cells.filled_len()).map(|at| cells.get(line, at)).collect();
            let new = || Self::new(format, delimiter);
            new().with_names(&row).or_else(|| new().with_data(&row))
        })
    }

    fn with_names(mut self, row: &[&[u8]]) -> Option<Self> {
        for (place, cell) in row.iter().enumerate() {
            let text = String::from_utf8_lossy(cell);
            let name = text.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
            let column = match self.format {
                Format::Csv => csv_column(&name),
                format => columns(format).iter().find(|c| c.0 == name).map(|c| (c.1, None)),
            };
            let Some((role, unit_ns)) = column else {
                self.ignored.extend((!name.is_empty()).then(|| crate::words::quote(cell)));
                continue;
            };
            if std::mem::replace(&mut self.places[role as usize], place) != ABSENT {
                self.repeated = Some(crate::words::quote(cell));
            }
            match role {
                Role::Time => self.time_unit_ns = unit_ns.or(self.time_unit_ns),
                Role::Duration => self.duration_unit_ns = unit_ns.or(self.duration_unit_ns),
                _ => {}
            }
        }
        let needed = columns(self.format).iter().map(|column| column.1);
        let is_whole = needed.chain([Role::Op, Role::Offset, Role::Length]).all(|r| self.has(r));
        (self.is_named, self.width) = (true, self.width.max(row.len()));
        is_whole.then_some(self)
    }

    fn with_data(mut self, row: &[&[u8]]) -> Option<Self> {
        let columns = columns(self.format);
        let is_one_of = |cell: &[u8], words: &[&str]| {
            words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
        };
        let fits = |(&(_, role), &cell): (&(&str, Role), &&[u8])| match (role, self.format) {
            (Role::Op, Format::Msr) => is_one_of(cell, &["read", "write"]),
            (Role::Op, Format::Tencent) => is_one_of(cell, &["0", "1", "0.0", "1.0"]),
            (Role::Op, _) => is_one_of(cell, &["r", "w"]),
            (Role::Host, _) => true,
            _ => is_numeric(cell),
        };
        let has_width = !columns.is_empty() && (columns.len()..=self.width).contains(&row.len());
        let is_data = has_width && columns.iter().zip(row).all(fits);
        for (place, column) in columns.iter().enumerate() {
            self.places[column.1 as usize] = place;
        }
        is_data.then_some(self)
    }

    /// Refuses to read by position under a header that says otherwise, or that is not understood
    /// unless the user has named the format.
    pub(super) fn check_header(&self, line: &[u8], is_asked_for: bool) -> Result<()> {
        let (mut cells, columns) = (Cells::default(), columns(self.format));
        let is_split = cells.split(line, self.delimiter).is_ok();
        let row: Vec<_> = (0..cells.filled_len()).map(|at| cells.get(line, at)).collect();
        if !is_split
            || row.len() < columns.len()
            || row.iter().any(|cell| cell.is_empty() || is_numeric(cell))
        {
            return Ok(());
        }
        let role_of = |cell: &[u8]| {
            let name = String::from_utf8_lossy(cell)
                .replace(|c: char| !c.is_alphanumeric(), "")
                .to_lowercase();
            columns
                .iter()
                .find(|column| column.0 == name)
                .map(|column| column.1)
                .or(csv_column(&name).map(|column| column.0))
        };
        let contradicts = row
            .iter()
            .zip(columns)
            .any(|(cell, column)| role_of(cell).is_some_and(|role| role != column.1));
        if is_asked_for && !contradicts {
            return Ok(());
        }
        let names: Vec<_> = columns.iter().map(|column| column.0).collect();
        Err(Error::invalid(format_args!(
            "it looks like a row of {} ({}), but the header above is {}; name the columns op, offset, length and time_us", self.format, names.join(", "), crate::words::quote(line))).with_hint(Hint::Format(Some(self.format))))
    }

    /// Fills in the units that the table does not give.
    pub(super) fn settle(&mut self, unit: Option<TimeUnit>) -> Result<()> {
        if let Some(name) = &self.repeated {
            return Err(Error::invalid(format_args!(
                "the column {name} repeats another; remove one"
            )));
        }
        let unit_ns = unit.map(TimeUnit::ns);
        if self.format == Format::Systor {
            self.duration_unit_ns = unit_ns.or(self.duration_unit_ns);
        }
        self.time_unit_ns = self.time_unit_ns.or(unit_ns);
        self.duration_unit_ns = self.duration_unit_ns.or(unit_ns);
        if (self.has(Role::Time) && self.time_unit_ns.is_none())
            || (self.has(Role::Duration) && self.duration_unit_ns.is_none())
        {
            return Err(Error::invalid("a column of times has no unit; name it like time_us")
                .with_hint(Hint::TimeUnit));
        }
        Ok(())
    }
}

/// The format of the first line that is a header or data of any table.
pub(crate) fn detect(lines: &[String]) -> Option<Format> {
    use Format::{Alibaba, Csv, Msr, Spc, Systor, Tencent};
    lines.iter().find_map(|line| {
        let mut formats = [Msr, Systor, Alibaba, Spc, Tencent, Csv].into_iter();
        formats.find(|&format| Layout::of_line(format, line.as_bytes()).is_some())
    })
}
