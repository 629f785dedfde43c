//! A place in a log, as users name it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Body, Error, ErrorKind, Event, Result, Source};

/// A place in a log: `mark:NAME`, `event:N`, a time such as `1.5s`, `start`, `end`, or `end-2s`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// The first mark with this name.
    Mark(String),
    /// The event with this number.
    Event(u64),
    /// This long after the log's start.
    Time(Duration),
    /// The end of the log.
    End,
    /// The moment before its first event.
    Start,
    /// This long before its latest event. It must be [resolved](Self::resolve) before use.
    BeforeEnd(Duration),
}

impl Point {
    /// Turns a point that counts from the end into a time, for which it reads all of `log`. If the log is
    /// not that long, it gives `None`.
    pub fn resolve<S: Source>(&self, log: impl FnOnce() -> Result<S>) -> Result<Option<Self>> {
        let Self::BeforeEnd(before) = self else { return Ok(Some(self.clone())) };
        let (mut source, mut end_ns) = (log()?, None);
        source.skip_payloads();
        while let Some(event) = source.next_event()? {
            end_ns = end_ns.max(event.time_ns);
        }
        let end = Duration::from_nanos(end_ns.ok_or_else(|| self.missing("it has no times"))?);
        Ok(end.checked_sub(*before).map(Self::Time))
    }

    /// The text that parses as this point.
    pub fn argument(&self) -> String {
        match self {
            Self::Mark(name) => format!("mark:{name}"),
            Self::Event(number) => format!("event:{number}"),
            Self::Time(time) => format!("{time:?}"),
            _ => self.to_string(),
        }
    }

    /// Whether a log read from its start has come to this point with `event`.
    #[inline]
    pub(crate) fn is_reached_by(&self, event: &Event<'_>) -> bool {
        match self {
            Self::Mark(name) => event.body == Body::Mark(name),
            Self::Event(number) => event.number >= *number,
            Self::Time(time) => event.time_ns.is_some_and(|ns| u128::from(ns) >= time.as_nanos()),
            Self::Start => true,
            Self::End | Self::BeforeEnd(_) => false,
        }
    }

    pub(crate) fn missing(&self, detail: impl fmt::Display) -> Error {
        Error::new(ErrorKind::MissingPoint, format_args!("the log has no {self}: {detail}"))
    }
}

impl FromStr for Point {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let point = match text.split_once(':') {
            Some(("mark", name)) => Some(Self::Mark(name.to_owned())),
            Some(("event", number)) => number.parse().ok().map(Self::Event),
            _ if text == "end" => Some(Self::End),
            _ if text == "start" => Some(Self::Start),
            _ if let Some(time) = text.strip_prefix("end-") => {
                parse_time(time).map(Self::BeforeEnd)
            }
            _ => parse_time(text).map(Self::Time),
        };
        point.ok_or_else(|| {
            Error::invalid(format_args!(
                "{text:?} is not a point: use mark:NAME, event:N, start, end, end-2s, or a time such as 1.5s \
                 (in ns, us, ms, s, m or h)"
            ))
        })
    }
}

/// Parses in integers, because a float would move a point by some nanoseconds.
fn parse_time(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit_ns: u128 = match unit {
        "ns" => 1,
        "us" | "µs" => 1_000,
        "ms" => 1_000_000,
        "s" => 1_000_000_000,
        "m" | "min" => 60_000_000_000,
        "h" => 3_600_000_000_000,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let ns = digits.checked_mul(unit_ns)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(Duration::from_nanos(ns.try_into().ok()?))
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mark(name) => write!(f, "mark {name:?}"),
            Self::Event(number) => write!(f, "event {number}"),
            Self::Time(time) => write!(f, "time {time:?}"),
            Self::End => f.write_str("end"),
            Self::Start => f.write_str("start"),
            Self::BeforeEnd(time) => write!(f, "end-{time:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_form_exactly() {
        let time = |ns| Point::Time(Duration::from_nanos(ns));
        for (text, point) in [
            ("mark:a:b c", Point::Mark("a:b c".into())),
            ("event:17", Point::Event(17)),
            ("end", Point::End),
            ("start", Point::Start),
            ("end-1.5ms", Point::BeforeEnd(Duration::from_micros(1500))),
            ("1.5s", time(1_500_000_000)),
            (".25ms", time(250_000)),
            ("9007199.254740993s", time(9_007_199_254_740_993)),
            ("2m", time(120_000_000_000)),
        ] {
            assert_eq!(text.parse::<Point>().unwrap(), point);
            assert_eq!(point.argument().parse::<Point>().unwrap(), point);
        }
        for text in ["", "17", "s", "1.2.3s", "-1s", "event:", "event:-1", "99999999999h", "1e3s"] {
            assert!(text.parse::<Point>().is_err(), "{text}");
        }
    }
}
