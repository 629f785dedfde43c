//! The part of a log between two points.

use std::time::Duration;

use crate::preamble::{Preamble, PreambleChange};
use crate::{Body, Event, Point, Result};

/// Where an event lies in relation to a [`Window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Before its first point.
    Before,
    /// Between its points, both included.
    Inside,
    /// After its last point.
    After,
}

/// Follows a log from its first event and tells which events lie between two points.
#[derive(Clone, Debug)]
pub struct Window {
    from: Option<Point>,
    until: Point,
    /// Where the next event lies, unless it moves the window on itself.
    place: Place,
    until_reached: bool,
    /// Whether `until` went by before `from` was reached.
    until_passed_early: bool,
    preamble: Preamble,
    events: u64,
    latest_time_ns: Option<u64>,
    first_marks: Vec<String>,
}

impl Default for Window {
    /// The whole log.
    fn default() -> Self {
        Self::new(None, None)
    }
}

impl Window {
    /// The events from `from`, or the first, to `until`, or the last.
    ///
    /// A mark given as `until` is the first of that name that is not before `from`.
    pub fn new(from: Option<Point>, until: Option<Point>) -> Self {
        let from = from.filter(|point| !matches!(point, Point::Event(0) | Point::Start));
        Self {
            place: if from.is_some() { Place::Before } else { Place::Inside },
            from,
            until: until.unwrap_or(Point::End),
            until_reached: false,
            until_passed_early: false,
            preamble: Preamble::default(),
            events: 0,
            latest_time_ns: None,
            first_marks: Vec::new(),
        }
    }

    /// Places the next event. Fails if the two points turn out to be in the wrong order.
    #[inline]
    pub fn place(&mut self, event: &Event<'_>) -> Result<Place> {
        if self.place == Place::After || (self.place == Place::Inside && self.until == Point::End) {
            return Ok(self.place);
        }
        self.place_carefully(event)
    }

    fn place_carefully(&mut self, event: &Event<'_>) -> Result<Place> {
        self.remember(event);
        // What a folder began with is there at every point.
        if let Body::Base(_) = event.body {
            self.until_reached |= self.place == Place::Inside && self.until.is_reached_by(event);
            return Ok(self.place);
        }
        let reached = self.until.is_reached_by(event);
        if self.place == Place::Before {
            if !self.from.as_ref().is_some_and(|from| from.is_reached_by(event)) {
                self.until_passed_early |= reached;
                PreambleChange::of(&event.body).inspect(|change| self.preamble.apply(change));
                return Ok(Place::Before);
            }
            let wrong_order = match (&self.from, &self.until) {
                (Some(Point::Time(from)), Point::Time(until)) => until < from,
                (_, Point::Mark(_)) => false,
                (_, Point::Start) => true,
                (_, Point::Time(_)) => self.until_passed_early && self.is_too_late(event),
                _ => self.until_passed_early,
            };
            if wrong_order {
                return Err(self.wrong_order());
            }
            self.place = Place::Inside;
        }
        self.until_reached |= reached;
        if self.is_too_late(event) {
            self.place = Place::After;
            return Ok(Place::After);
        }
        // More events can share a time, so only a later one closes such a window.
        if reached && !matches!(self.until, Point::Time(_)) {
            self.place = Place::After;
        }
        Ok(Place::Inside)
    }

    /// Whether it was given no point that could leave out an event.
    pub fn is_whole_log(&self) -> bool {
        self.from.is_none() && self.until == Point::End
    }

    /// Whether no later event can be inside.
    pub fn is_closed(&self) -> bool {
        self.place == Place::After
    }

    /// The contexts and stacks from before the window that are still in use at its beginning,
    /// and the doubts and devices from before it. Those have the sizes that they began with.
    pub fn earlier_contexts(&self) -> impl Iterator<Item = Event<'_>> {
        self.preamble.events()
    }

    /// Checks, at the end of the log, that it held both points.
    pub fn finish(&self) -> Result<()> {
        match &self.from {
            Some(from) if self.place == Place::Before && *from != Point::End => {
                Err(self.missing(from))
            }
            _ if self.until_reached || matches!(self.until, Point::End | Point::Start) => Ok(()),
            _ if self.until_passed_early => Err(self.wrong_order()),
            _ => Err(self.missing(&self.until)),
        }
    }

    fn is_too_late(&self, event: &Event<'_>) -> bool {
        let time = event.time_ns.map(Duration::from_nanos);
        match self.until {
            Point::Time(until) => time > Some(until),
            // It may have been another disk's.
            Point::Event(until) => event.number > until,
            Point::Start => true,
            _ => false,
        }
    }

    /// Keeps what a user who named a missing point needs to name a right one.
    fn remember(&mut self, event: &Event<'_>) {
        self.events = event.number.saturating_add(1);
        self.latest_time_ns = self.latest_time_ns.max(event.time_ns);
        if let Body::Mark(name) = event.body
            && self.first_marks.len() < 12
        {
            self.first_marks.push(format!("{name:?}"));
        }
    }

    fn wrong_order(&self) -> crate::Error {
        let from = self.from.as_ref().unwrap_or(&Point::Event(0));
        self.until.missing(format_args!("it comes before the first point, {from}"))
    }

    fn missing(&self, point: &Point) -> crate::Error {
        point.missing(match (point, self.latest_time_ns) {
            (Point::Mark(_), _) if self.first_marks.is_empty() => "it has no marks".to_owned(),
            (Point::Mark(_), _) => format!("its first marks are {}", self.first_marks.join(", ")),
            (Point::BeforeEnd(_), _) => "it counts from the end, and was not resolved".to_owned(),
            (Point::Time(_), None) => "it has no times".to_owned(),
            (Point::Time(_), Some(ns)) => format!("it ends at {:?}", Duration::from_nanos(ns)),
            _ => format!("it has {} events, numbered from 0", self.events),
        })
    }
}
