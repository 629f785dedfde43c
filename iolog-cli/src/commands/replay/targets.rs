//! The images that a replay writes to.

use std::path::PathBuf;

use iolog::Result;
use iolog_formats::{Image, ImageOptions};
use iolog_replay::{Replay, Target};

use crate::args::NamedPath;

/// Each with its name and its path. One that is missing stays `None` until it is created.
pub(super) struct Targets {
    all: Vec<(NamedPath, Option<Image>)>,
    options: ImageOptions,
    created: Created,
}

/// Blank files of ours, which would make the next try a replay onto existing images.
#[derive(Default)]
struct Created(Vec<PathBuf>);

impl Drop for Created {
    fn drop(&mut self) {
        // The error that brought us here is the one to report.
        self.0.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }
}

impl Targets {
    /// Opens those that exist, so that a wrong or busy one is refused before the log is read.
    pub(super) fn open(
        given: Vec<NamedPath>,
        options: ImageOptions,
        must_exist: bool,
    ) -> Result<Self> {
        let open = |given: NamedPath| {
            let image = (must_exist || options.exists(&given.1)).then(|| options.open(&given.1));
            Ok((given, image.transpose()?))
        };
        let all = given.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { all, options, created: Created::default() })
    }

    pub(super) fn are_new(&self) -> bool {
        self.all.iter().all(|target| target.1.is_none())
    }

    /// Makes the missing ones. They are removed again unless the caller [keeps](Self::keep) them.
    pub(super) fn create(&mut self, replay: &Replay) -> Result<()> {
        let (names, sizes): (Vec<_>, Vec<_>) = replay.devices().into_iter().unzip();
        let given = self.all.iter_mut().map(|((name, path), image)| (name, (path, image)));
        for ((path, image), size_bytes) in
            iolog::state::match_all_devices(&names, given)?.into_iter().zip(sizes)
        {
            if image.is_none() {
                *image = Some(self.options.create(path, size_bytes)?);
                self.created.0.push(path.clone());
            }
        }
        Ok(())
    }

    pub(super) fn images(&self) -> impl Iterator<Item = (&NamedPath, &Image)> {
        self.all.iter().filter_map(|(given, image)| Some((given, image.as_ref()?)))
    }

    pub(super) fn named(&self) -> impl Iterator<Item = (&str, Target<'_>)> {
        self.images().map(|(given, image)| {
            (&*given.0, Target::new(image, image.as_file(), image.capabilities()))
        })
    }

    /// Keeps them, and closes them all.
    pub(super) fn keep(mut self) -> Result<()> {
        self.created.0.clear();
        Vec::from_iter(self.all.into_iter().filter_map(|target| target.1).map(Image::close))
            .into_iter()
            .collect()
    }
}
