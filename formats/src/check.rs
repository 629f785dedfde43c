//! Looks for damage in a log, and saves what is whole.

use std::path::Path;

use iolog::{Body, End, Error, ErrorKind, Event, Gap, Reader, Result, Sink, Source, Writer};

use crate::trace::{Origin, rotated};
use crate::{Format, OutputFile, Progress, TraceOptions};

/// What [`check`] found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// The log's format.
    pub format: Format,
    /// How many events are whole.
    pub events: u64,
    /// How many of those are gaps that the log had from its writer.
    pub gaps: u64,
    /// The first damaged places.
    pub damage: Vec<Error>,
    /// How the log ends, unless damage stopped the reading.
    pub end: Option<End>,
    /// What else its reader had to say.
    pub warnings: Vec<iolog::Warning>,
    /// The doubts that its writer stored.
    pub doubts: Vec<String>,
}

impl Health {
    /// What `iolog check --json` prints.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "sound": self.is_sound(), "format": self.format.name(), "events": self.events, "gaps": self.gaps,
            "end": self.end.map_or("unknown", End::name),
            "damage": Vec::from_iter(self.damage.iter().map(Error::to_string)), "doubts": self.doubts,
        })
    }

    /// Whether the log has no damage and ends cleanly.
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.end == Some(End::Clean)
    }
}

/// Reads all of the log at `path`. With `repair`, it writes every whole event to that file as a
/// native log, with a gap wherever damage was. `watch` is given the progress before the work begins.
///
/// Only a single native file can be read on past damage, and only if no device is chosen.
pub fn check(
    path: &Path,
    options: &TraceOptions,
    repair: Option<(&Path, bool)>,
    watch: impl FnOnce(std::sync::Arc<Progress>),
) -> Result<Health> {
    let mut health = Health::default();
    if rotated(path)?.is_some() || options.device.is_some() {
        let mut trace = options.clone().all_devices(true).open(path)?;
        repair.map(|(out, _)| trace.refuse_as_output(out)).transpose()?;
        health.format = trace.format();
        return copy(&mut trace, |_| 0, repair, &mut health).map(|()| health);
    }
    let (origin, raw) = Origin::locate(path, options)?;
    watch(origin.progress());
    repair.map(|(out, _)| origin.refuse_as_output(out)).transpose()?;
    let (format, input) =
        options.recognise(&origin, raw).map_err(|error| error.at(&origin.name))?;
    health.format = format;
    let read = if format == Format::Native {
        Reader::salvage_seekable(input).map(|mut reader| {
            let copied = copy(&mut reader, |reader| reader.damage().len(), repair, &mut health);
            health.damage.splice(..0, reader.damage().iter().cloned());
            copied
        })
    } else {
        format
            .reader(input, options)
            .map(|mut source| copy(&mut source, |_| 0, repair, &mut health))
    };
    match read {
        Ok(copied) => copied?,
        Err(error) if error.kind() == ErrorKind::Damaged && repair.is_none() => {
            health.damage.push(error)
        }
        Err(error) => return Err(error.at(&origin.name)),
    }
    health.end = origin.end(health.end);
    Ok(health)
}

fn copy<S: Source>(
    source: &mut S,
    damage_count: impl Fn(&S) -> usize,
    repair: Option<(&Path, bool)>,
    health: &mut Health,
) -> Result<()> {
    let file =
        repair.map(|(path, force)| OutputFile::create(path, force, source.header())).transpose()?;
    let mut writer = file.map(|file| Writer::new(file, source.header())).transpose()?;
    let mut write =
        |event: &Event<'_>| writer.as_mut().map_or(Ok(()), |writer| writer.write_event(event));
    loop {
        let damage_before = damage_count(source);
        match source.next_event() {
            Ok(Some(event)) => {
                write(&event)?;
                let is_gap = matches!(event.body, Body::Gap(_));
                if damage_count(source) == damage_before {
                    health.events += 1;
                    health.gaps += u64::from(is_gap);
                }
            }
            Ok(None) => break,
            Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Unsupported) => {
                return Err(error);
            }
            Err(error) => {
                health.damage.push(error);
                write(&Event::new(None, Body::Gap(Gap::new(None))))?;
                break;
            }
        }
    }
    (health.end, health.warnings) = (source.end(), source.take_typed_warnings());
    health.doubts = source.doubts().to_vec();
    let Some(mut writer) = writer else { return Ok(()) };
    writer.finish()?;
    writer.into_inner().keep()
}
