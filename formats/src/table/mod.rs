//! Traces with one request a row: iolog's CSV, and those of the research data sets.

mod cells;
mod due;
pub(crate) mod export;
mod import;
mod layout;
mod quick;
mod row;
mod rows;

pub(crate) use import::open;
pub(crate) use layout::detect;

/// A cell that begins with one of these would be a formula to a spreadsheet, so it gets a `'` first.
const GUARDED_STARTS: [char; 5] = ['=', '+', '-', '@', '\''];
