//! Traces that tell all about a request in one record: tables, vscsi and strace.

mod due;
mod import;

pub(crate) use import::open;
use iolog::{Device, End, Result, Warning};

use crate::assembly::Request;
use crate::devices::Devices;
use crate::reorder::Reorder;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum What {
    Request(Request),
    Mark,
    Doubt,
    Gap(Option<u64>),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) what: What,
    pub(crate) time_ns: Option<u64>,
    pub(crate) duration_ns: Option<u64>,
    pub(crate) errno: Option<u32>,
    /// A mark's or the process's, or the text of a doubt.
    pub(crate) name: Option<Box<str>>,
}

impl Row {
    #[inline]
    pub(crate) fn new(what: What, time_ns: Option<u64>) -> Self {
        Self { what, time_ns, duration_ns: None, errno: None, name: None }
    }
}

/// The rows that have been read and are being sorted.
#[derive(Default)]
pub(crate) struct Pending {
    sorted: Reorder<Row>,
    /// The time of the last row that had one. A row without one keeps its place behind it.
    last_ns: u64,
    described: Vec<Device>,
}

impl Pending {
    #[inline(always)]
    pub(crate) fn push(&mut self, row: Row) {
        self.last_ns = row.time_ns.unwrap_or(self.last_ns);
        self.sorted.push(self.last_ns, row);
    }

    /// Gives a request its device. `false` if that is not wanted.
    #[inline(always)]
    pub(crate) fn assign(
        &mut self,
        row: &mut Row,
        name: &[u8],
        devices: &mut Devices,
    ) -> Result<bool> {
        let What::Request(request) = &mut row.what else { return Ok(true) };
        let id = devices.admit(name)?;
        while let Some(device) = devices.describe() {
            self.described.push(*device);
        }
        Ok(id.map(|id| request.flags.device = id).is_some())
    }
}

pub(crate) trait Rows: Send + 'static {
    /// Reads one record, and adds its rows if it has any. `false` at the end.
    fn read(&mut self, out: &mut Pending) -> Result<bool>;

    /// Says how the trace ended, and what its user should hear.
    fn finish(&mut self, warnings: &mut Vec<Warning>) -> Result<End>;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Setup {
    pub(crate) is_pipe: bool,
    /// Whether 0 is when the trace began. Else its first row gets the time 0.
    pub(crate) counts_from_start: bool,
    /// It has been added to every time, since some would be negative.
    pub(crate) bias_ns: u64,
    pub(crate) lacks_flushes: bool,
}
