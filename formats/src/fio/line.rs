//! The grammar of one line of a fio log.

use iolog::{Error, ErrorKind, Extent, Result};

use crate::words::quote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// `add`, `open` or `close`.
    File,
    Read,
    Write,
    Trim,
    Sync,
    SyncFileRange,
    Wait,
}

pub(super) struct Line<'a> {
    pub(super) stamp: Option<u64>,
    pub(super) file: &'a [u8],
    pub(super) action: Action,
    /// Empty for a file action. A wait has its amount as the offset.
    pub(super) extent: Extent,
}

/// `None` unless it is a line that begins a run.
pub(super) fn header(text: &[u8]) -> Option<Result<Version>> {
    let mut fields = text.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    if !HEADER_START.split_whitespace().all(|word| fields.next() == Some(word.as_bytes())) {
        return None;
    }
    Some(match (fields.next(), fields.next(), fields.next()) {
        (Some(b"2"), Some(b"iolog"), None) => Ok(Version::Two),
        (Some(b"3"), Some(b"iolog"), None) => Ok(Version::Three),
        _ => Err(Error::new(
            ErrorKind::Unsupported,
            format_args!("{} is not the header of a version 2 or 3 log", quote(text)),
        )),
    })
}

/// Reads from both ends, because fio writes a name with spaces as it is.
#[inline(always)]
pub(super) fn parse(text: &[u8], version: Version) -> Option<Line<'_>> {
    let (stamp, rest) = match version {
        Version::Two => (None, text),
        Version::Three => first_number(text).map(|(stamp, rest)| (Some(stamp), rest))?,
    };
    let (rest, extent) = match last_number(rest) {
        Some((rest, length_bytes)) => {
            let (rest, offset_bytes) = last_number(rest)?;
            (rest, Some(Extent::new(offset_bytes, length_bytes)))
        }
        None => (rest, None),
    };
    let (file, word) = rest.split_at(rest.iter().rposition(u8::is_ascii_whitespace)?);
    let action = action(&word[1..]).filter(|&found| (found == Action::File) == extent.is_none())?;
    Some(Line { stamp, file: file.trim_ascii_end(), action, extent: extent.unwrap_or_default() })
}

/// Reads a line as fio writes nearly all: a read or a write, with single spaces. Also gives its length with the newline.
#[inline(always)]
pub(super) fn parse_usual(text: &[u8], version: Version) -> Option<(Line<'_>, usize)> {
    let mut rest = text;
    let stamp = if version == Version::Three { Some(take_number(&mut rest, b' ')?) } else { None };
    let file = rest.split_off(..rest.iter().position(|byte| !matches!(byte, b'$'..=b'~'))?)?;
    // Without a branch, since reads and writes come in any order.
    let word = u64::from_le_bytes(*rest.first_chunk()?);
    let is_read = word << 16 == u64::from_le_bytes(*b"\0\0 read ");
    let is_write = word << 8 == u64::from_le_bytes(*b"\0 write ");
    rest = &rest[" read ".len() + usize::from(is_write)..];
    let extent = Extent::new(take_number(&mut rest, b' ')?, take_number(&mut rest, b'\n')?);
    let action = if is_write { Action::Write } else { Action::Read };
    ((is_read | is_write) && !file.is_empty())
        .then_some((Line { stamp, file, action, extent }, text.len() - rest.len()))
}

#[inline(always)]
fn take_number(rest: &mut &[u8], end: u8) -> Option<u64> {
    let (value, count) = crate::words::leading_number(rest)?;
    *rest = rest[count..].strip_prefix(&[end])?;
    Some(value)
}

#[inline]
fn action(word: &[u8]) -> Option<Action> {
    Some(match word {
        b"read" => Action::Read,
        b"write" => Action::Write,
        b"trim" => Action::Trim,
        b"sync" | b"datasync" | b"syncfs" => Action::Sync,
        b"sync_file_range" => Action::SyncFileRange,
        b"wait" => Action::Wait,
        b"add" | b"open" | b"close" => Action::File,
        _ => return None,
    })
}

/// Fewer digits than this cannot overflow.
const LONG_DIGITS: usize = 20;

#[cold]
fn long_number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The first field as a number, and the fields after it.
#[inline]
pub(super) fn first_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (value, count) = crate::words::leading_number(text)?;
    text.get(count)?.is_ascii_whitespace().then(|| (value, text[count..].trim_ascii_start()))
}

/// The fields before the last, and the last as a number.
#[inline]
fn last_number(text: &[u8]) -> Option<(&[u8], u64)> {
    let (mut value, mut weight, mut rest) = (0u64, 1u64, text);
    while let [front @ .., digit @ b'0'..=b'9'] = rest {
        value = value.wrapping_add(weight.wrapping_mul(u64::from(digit - b'0')));
        (weight, rest) = (weight.wrapping_mul(10), front);
    }
    let digits = &text[rest.len()..];
    let value = if digits.len() < LONG_DIGITS { value } else { long_number(digits)? };
    (!digits.is_empty() && rest.last()?.is_ascii_whitespace())
        .then(|| (rest.trim_ascii_end(), value))
}

/// Says why [`parse`] refused a line.
#[cold]
pub(super) fn explain(text: &[u8], version: Version) -> Error {
    let fields = text.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    let fields: Vec<_> = fields.collect();
    let time = if version == Version::Three { "TIME " } else { "" };
    let is_number =
        |field: &[u8]| field.iter().all(u8::is_ascii_digit) && long_number(field).is_some();
    let bad_number = |what: &str, field: &[u8]| {
        format!("the {what} {} is not a whole decimal number below 2^64", quote(field))
    };
    Error::invalid(match (&fields[..], fields.get(usize::from(!time.is_empty())..)) {
        ([stamp, _, _, ..], _) if !time.is_empty() && !is_number(stamp) => {
            bad_number("time", stamp)
        }
        (_, Some([_, word, _, _] | [_, word])) if action(word).is_none() => format!(
            "the action {} is unknown: use read, write, trim, sync, datasync, add, open or close",
            quote(word)
        ),
        (_, Some([_, _, offset, _])) if !is_number(offset) => bad_number("offset", offset),
        (_, Some([_, _, _, length])) if !is_number(length) => bad_number("length", length),
        _ => format!(
            "{} is neither \"{time}FILE ACTION OFFSET LENGTH\" nor \"{time}FILE add|open|close\"",
            quote(text)
        ),
    })
}

pub(super) const HEADER_START: &str = "fio version ";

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
    Some(header(first)?.unwrap_or(Version::Three))
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_quick_way_agrees_with_the_careful_one() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let strays =
            ["", " ", "\t", "\r", "\n", "#", "7", "read", "write ", "99999999999999999999", "é"];
        let mut quick_count = 0;
        for _ in 0..20_000 {
            let (version, stamp) =
                *[(Version::Two, ""), (Version::Three, "12 ")].choose(&mut rng).unwrap();
            let mut text = format!(
                "{stamp}/dev/a {} 123456789 4096\n",
                ["read", "write", "trim"].choose(&mut rng).unwrap()
            );
            let at = rng.random_range(0..text.len());
            text.replace_range(at..at + rng.random_range(0..2), strays.choose(&mut rng).unwrap());
            let Some((quick, length)) = parse_usual(text.as_bytes(), version) else { continue };
            assert_eq!(text.find(['\n', '\r']), Some(length - 1), "{text:?}");
            let careful = parse(&text.as_bytes()[..length - 1], version).expect(&text);
            let [quick, careful] =
                [quick, careful].map(|line| (line.stamp, line.file, line.action, line.extent));
            assert_eq!(quick, careful, "{text:?}");
            quick_count += 1;
        }
        assert!(quick_count > 1000);
    }
}
