//! All the files and devices that are being watched.

use std::ops::Deref;
use std::path::PathBuf;

use iolog::{Error, Result, limits};

use super::descriptors::Identity;
use super::image::Image;

/// A set of them fits in a `u64`.
const MAX_IMAGES: u64 = 64;

/// By device id. A change that is in flight counts for all, since a call's plan need not say which it changes.
pub(super) struct Images(Vec<Image>);

impl Deref for Images {
    type Target = [Image];

    fn deref(&self) -> &[Image] {
        &self.0
    }
}

impl Images {
    pub(super) fn open(paths: &[PathBuf]) -> Result<Self> {
        limits::check(paths.len() as u64, MAX_IMAGES, "traced images")?;
        let mut images = Self(Vec::new());
        for path in paths {
            let image = Image::open(path)?;
            if images.find(image.identity).is_some() {
                return Err(
                    Error::invalid("it is the image of another disk too").at(path.display())
                );
            }
            images.0.push(image);
        }
        Ok(images)
    }

    pub(super) fn find(&self, identity: Identity) -> Option<usize> {
        self.iter().position(|image| image.identity == identity)
    }

    /// A bit for each that has this size.
    pub(super) fn with_size(&self, size_bytes: u64) -> u64 {
        (0..)
            .zip(self.iter())
            .map(|(id, image)| u64::from(image.size_bytes().ok() == Some(size_bytes)) << id)
            .sum()
    }

    pub(super) fn change_begins(&mut self) {
        self.0.iter_mut().for_each(Image::change_begins);
    }

    pub(super) fn change_ends(&mut self) {
        self.0.iter_mut().for_each(Image::change_ends);
    }

    pub(super) fn has_changed_unseen(&mut self) -> bool {
        self.0.iter_mut().map(Image::has_changed_unseen).filter(|&has_changed| has_changed).count()
            > 0
    }
}
