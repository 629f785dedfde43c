//! How a log tells of bases that its earlier changes were folded into. `docs/format.md` defines it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::fingerprint::METADATA_KEY;
use crate::{
    Body, Device, Error, Event, Fingerprint, Header, Reader, Result, Sink, Source, Writer, files,
};

const FIRST_SEGMENT_KEY: &str = "iolog.first_segment";

#[derive(Clone, Debug)]
pub(crate) struct Rebase {
    /// How many of the log's own first events may be in the bases too.
    pub(super) event_count: u64,
    /// The metadata for each disk. Its name has `disk:` in front, since none can be empty.
    pub(super) disks: Vec<Device>,
}

impl Rebase {
    pub(super) fn disk(name: &str, path: &Path, fingerprint: Option<Fingerprint>) -> Device {
        let mut disk = Device::new(0, format!("disk:{name}"));
        disk.metadata.push((Header::BASE_FILE_KEY.into(), path.display().to_string()));
        fingerprint.iter().fold(disk, Device::base)
    }

    fn apply(&self, name: &str, metadata: &mut Vec<(String, String)>) {
        metadata.retain(|pair| {
            ![METADATA_KEY, Header::BASE_FILE_KEY, Header::FOLDED_KEY].contains(&&*pair.0)
        });
        let disk = self.disks.iter().find(|disk| disk.name.strip_prefix("disk:") == Some(name));
        metadata.extend(disk.iter().flat_map(|disk| disk.metadata.clone()));
    }

    pub(crate) fn apply_to_header(&self, header: &mut Header) {
        self.apply("", &mut header.metadata);
        header.metadata.push((Header::FOLDED_KEY.into(), self.event_count.to_string()));
        header.cut = true;
    }

    pub(crate) fn apply_to_device(&self, device: &mut Device) {
        self.apply(&device.name, &mut device.metadata);
    }
}

/// The file beside a rotated log that tells of its bases, since a segment's header is older than they are.
pub(crate) struct Note {
    pub(crate) first_segment: u64,
    /// That of the segment, which tells it from another log's.
    pub(crate) start_unix_ns: Option<u64>,
    pub(crate) rebase: Rebase,
}

impl Note {
    fn path(stem: &Path) -> PathBuf {
        stem.with_added_extension("folded")
    }

    pub(crate) fn read(stem: &Path) -> Result<Option<Self>> {
        let (path, mut disks) = (Self::path(stem), Vec::new());
        let Some(mut reader) = path.exists().then(|| Reader::open(&path)).transpose()? else {
            return Ok(None);
        };
        while let Some(event) = reader.next_event().map_err(|error| error.at(path.display()))? {
            disks.extend(if let Body::Device(disk) = event.body {
                Some(disk.clone())
            } else {
                None
            });
        }
        let header = reader.header();
        let first_segment =
            header.metadata_value(FIRST_SEGMENT_KEY).and_then(|number| number.parse().ok());
        let (first_segment, event_count) = (first_segment.zip(header.folded_events()))
            .filter(|_| reader.end() == Some(crate::End::Clean))
            .ok_or_else(|| Error::damaged("it does not say what was folded").at(path.display()))?;
        Ok(Some(Self {
            first_segment,
            start_unix_ns: header.start_unix_ns,
            rebase: Rebase { event_count, disks },
        }))
    }

    /// Replaces the last one, whole and for good.
    pub(super) fn write(self, stem: &Path) -> Result<()> {
        let (path, Rebase { event_count, disks }) = (Self::path(stem), self.rebase);
        let pairs = [(FIRST_SEGMENT_KEY, self.first_segment), (Header::FOLDED_KEY, event_count)];
        let metadata = pairs.map(|(key, number)| (key.into(), number.to_string())).into();
        let header = Header { start_unix_ns: self.start_unix_ns, metadata, ..Header::default() };
        let new_path = path.with_added_extension("new");
        let write = || {
            let mut writer = Writer::new(File::create(&new_path)?, &header)?;
            for (id, disk) in (0..).zip(disks) {
                writer.write_event(&Event::new(None, Body::Device(&Device { id, ..disk })))?;
            }
            writer.finish()?;
            writer.into_inner().sync_data()?;
            fs::rename(&new_path, &path)?;
            Ok(files::sync_folder_of(&path)?)
        };
        write().map_err(|error: Error| error.at(path.display()))
    }
}
