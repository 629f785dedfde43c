//! Sizes and times as people write and read them.

use std::time::{Duration, UNIX_EPOCH};

use iolog::{Extent, Point};

/// Takes `4096`, `0x1000`, `4k` and `64MiB`. `MB` is refused, because it has two meanings.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let parse = || {
        if let Some(hex) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            return u64::from_str_radix(hex, 16).ok();
        }
        let (number, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim_start().to_ascii_lowercase();
        let power =
            match unit.strip_suffix("ib").filter(|prefix| !prefix.is_empty()).unwrap_or(&unit) {
                "" | "b" => 0,
                prefix => {
                    1 + ["k", "m", "g", "t", "p", "e"].iter().position(|known| *known == prefix)?
                }
            };
        number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
    };
    parse().ok_or_else(|| "use a whole number below 2^64, such as 4096, 0x1000, 4k or 64MiB".into())
}

/// Takes `OFFSET+LENGTH`, or `OFFSET` for one byte.
pub(crate) fn parse_range(text: &str) -> Result<Extent, String> {
    let (offset, length) = text.split_once('+').unwrap_or((text, "1"));
    Some(Extent::new(parse_size(offset)?, parse_size(length)?))
        .filter(|range| !range.is_empty() && range.fits(u64::MAX))
        .ok_or_else(|| "the range must hold at least one byte, and end below 2^64".into())
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(Point::Time(time)) => Ok(time),
        _ => Err("use a time such as 100ms or 1.5s".into()),
    }
}

/// `1 state` or `2 states`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn bytes(count: u64) -> String {
    let power = count.checked_ilog2().unwrap_or(0) / 10;
    match ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize] {
        unit if count.is_multiple_of(1 << (10 * power)) => {
            format!("{} {unit}", count >> (10 * power))
        }
        unit => format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64),
    }
}

pub(crate) fn time(ns: u64) -> String {
    match ns {
        ..1_000 => format!("{ns} ns"),
        1_000..1_000_000 => format!("{:.1} us", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", ns as f64 / 1e6),
        _ => format!("{:.3} s", ns as f64 / 1e9),
    }
}

/// A wall-clock time as a UTC date and time.
pub(crate) fn date(unix_ns: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(unix_ns)).to_string()
}

/// A size with a sign.
pub(crate) fn parse_shift(text: &str) -> Result<i64, String> {
    let bytes = i64::try_from(parse_size(text.strip_prefix(['-', '+']).unwrap_or(text))?);
    let bytes = bytes.map_err(|_| "it must be less than 8 EiB")?;
    Ok(if text.starts_with('-') { -bytes } else { bytes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_and_never_wrap() {
        for (text, size) in
            [("4096", 4096), ("0x1000", 4096), ("4k", 4096), ("64MiB", 64 << 20), ("1 T", 1 << 40)]
        {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["", "k", "-1", "1.5M", "1MB", "16E", "1ib", "0x"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn every_time_that_a_log_can_hold_has_a_date() {
        assert_eq!(date(0), "1970-01-01T00:00:00Z");
        assert_eq!(date(u64::MAX), "2554-07-21T23:34:33Z");
    }
}
