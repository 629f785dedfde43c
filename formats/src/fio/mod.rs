//! The text logs of fio's `write_iolog` and `read_iolog`, versions 2 and 3.

mod clock;
mod export;
mod import;
mod line;

pub use clock::FioWait;
pub(crate) use export::Exporter;
pub(crate) use import::Importer;

const HEADER_START: &str = "fio version ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    /// No times, except through `wait` lines.
    Two = 2,
    /// Each line begins with a time.
    Three = 3,
}

/// An unknown version passes for 3, so that the importer can say what is wrong with it.
pub(crate) fn version_of(first_lines: &[String]) -> Option<Version> {
    let first = first_lines.first()?.as_bytes();
    Some(line::header(first)?.unwrap_or(Version::Three))
}
