//! A request on its way from the planner to an engine, with its data.

pub(crate) mod buffer;
pub(crate) mod expected;
pub(crate) mod feed;
pub(crate) mod job;
pub(crate) mod pattern;
