//! The image of a recording, opened as its front end needs it.

use std::path::Path;

use iolog::files::sync_folder_of;
use iolog::{Device, Disk, Error, FileDisk, Fingerprint, Header, LoggerBuilder, Result};
use iolog_formats::{Image, ImageFormat, ImageOptions};

use super::{Recorder, Way};
use crate::Hint;
use crate::supervision::warn;

impl Recorder {
    /// Opens the image to record. A missing one is made if it is given a size.
    pub fn open_image(
        &mut self,
        name: &Path,
        options: ImageOptions,
        size_bytes: Option<u64>,
    ) -> Result<Image> {
        let (options, is_traced) =
            (options.read_only(self.read_only), matches!(self.way, Way::Tracer(_)));
        let existed = options.exists(name);
        let image = match (existed, size_bytes) {
            (false, None) => {
                return Err(Error::invalid("it does not exist")
                    .with_hint(Hint::Size)
                    .at(name.display()));
            }
            (false, Some(size_bytes)) if is_traced => {
                options.create(name, size_bytes)?.close()?;
                self.open_traced(name, options)?
            }
            (false, Some(size_bytes)) => options.create(name, size_bytes)?,
            (true, _) if is_traced => self.open_traced(name, options)?,
            (true, _) => options.open(name)?,
        };
        if !existed {
            // Or a power cut could take the file, with all that its program was told is durable.
            sync_folder_of(name).map_err(|error| Error::from(error).at(name.display()))?;
        }
        let found_bytes = image.size_bytes();
        if existed && size_bytes.is_some_and(|wanted_bytes| wanted_bytes != found_bytes) {
            warn(
                &self.notify,
                &format!("{} exists and keeps its {found_bytes} bytes", name.display()),
            );
        }
        self.capabilities.push(image.capabilities());
        if let Way::Tracer(tracer) = &self.way
            && self.capabilities.len() == tracer.images().len()
        {
            tracer.check_images()?;
        }
        if !image.capabilities().has_flush && !self.read_only {
            self.doubts.push(
                "the image's NBD server has no flush, so the log cannot show what was durable",
            );
        }
        if self.punch_is_discard && !image.discard_zeroes() {
            return Err(Error::refused(
                "a hole punch can be a discard only on an image that zeroes what is discarded: a raw or qcow2 file").with_hint(Hint::NoPunchAsDiscard));
        }
        Ok(image)
    }

    /// Without a lock, since it is the program's to use, and as the bytes that its calls name.
    fn open_traced(&mut self, name: &Path, options: ImageOptions) -> Result<Image> {
        if !name.exists() {
            let message = "only a file or a block device can be traced";
            return Err(Error::refused(message).at(name.display()));
        }
        let options = options.read_only(true);
        if let Some(image) = options.open(name).ok().filter(|image| image.as_file().is_some()) {
            return Ok(image);
        }
        let image = options.format(Some(ImageFormat::Raw)).open(name)?;
        self.doubts.push(
            "the log is of the file's own bytes and not of the disk that they describe; \
             replay it onto a .raw name",
        );
        Ok(image)
    }

    /// Has a log's header say what `image` is like now, and what the front end cannot see.
    pub fn describe(&self, builder: LoggerBuilder, image: &Image) -> Result<LoggerBuilder> {
        let Device { metadata, sector_size_bytes, .. } = self.describe_device("", image)?;
        let builder = metadata
            .into_iter()
            .fold(builder, |builder, (key, value)| builder.metadata(key, value));
        Ok(sector_size_bytes
            .into_iter()
            .fold(builder.disk_size_bytes(image.size_bytes()), LoggerBuilder::sector_size_bytes))
    }

    /// The same for one of several disks.
    pub fn describe_device(&self, name: &str, image: &Image) -> Result<Device> {
        let mut device = Device::new(0, name)
            .base(&Fingerprint::of(image, image.as_file().map(FileDisk::file))?);
        device.size_bytes = Some(image.size_bytes());
        device.sector_size_bytes = image.as_file().and_then(FileDisk::sector_size_bytes);
        let unseen = match self.way {
            Way::Nbd(_) if !image.capabilities().has_flush => Some(Header::NO_FLUSHES_KEY),
            #[cfg(feature = "fuse")]
            Way::Mount(.., None) => Some(Header::NO_SYNCS_KEY),
            _ => None,
        };
        device.metadata.extend(unseen.map(|key| (key.into(), "true".into())));
        Ok(device)
    }
}
