//! The images that a recording began with, for the commands that build on them without changing them.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, FromArgMatches};
use iolog::{Disk, Error, FileDisk, Header, Result, Source};
use iolog_crash::History;
use iolog_formats::{Image, ImageFormat, Trace};

use crate::args::{AccessArgs, LogArgs, NamedPath, named_path};
use crate::console;

/// A recorder holds a base only for as long as it folds a segment into it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub(crate) struct BaseArgs {
    #[command(flatten)]
    pub(crate) log: LogArgs,
    /// The image that the recording began with, which is only read [default: zeros]
    base: Option<PathBuf>,
    /// In place of BASE, once for each of several disks that did not begin blank
    #[arg(long = "image", value_name = "NAME=PATH", value_parser = named_path(), conflicts_with = "base", help_heading = "Image")]
    images: Vec<NamedPath>,
    #[command(flatten)]
    access: AccessArgs,
}

/// A disk's name, its base, and the file that this lies in if it is raw.
pub(crate) type Base<'a> = (&'a str, Arc<dyn Disk>, Option<File>);

impl BaseArgs {
    /// As if these words had been given for them.
    pub(crate) fn of(words: &[OsString]) -> Result<Self> {
        let definition = Self::augment_args(clap::Command::new("iolog").no_binary_name(true));
        let parsed = definition.try_get_matches_from(words);
        parsed.and_then(|matches| Self::from_arg_matches(&matches)).map_err(Error::invalid)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = (&str, &Path)> {
        let named = self.images.iter().map(|(name, path)| (name.as_str(), path.as_path()));
        self.base.as_deref().map(|path| ("", path)).into_iter().chain(named)
    }

    /// For a command to run: the only disk also goes by the name under which it was chosen, or its base was given.
    pub(crate) fn renamed<'a>(
        &'a self,
        images: &[(&'a str, &'a Path)],
    ) -> Vec<(&'a str, &'a Path)> {
        match (images, self.log.device.as_ref().or(self.images.first().map(|image| &image.0))) {
            ([(_, path)], Some(name)) => vec![(name.as_str(), *path)],
            _ => images.to_vec(),
        }
    }

    pub(crate) fn open(&self, header: &Header) -> Result<Vec<Base<'_>>> {
        self.log.check_names(&self.images)?;
        if let (Some(file), None) =
            (crate::folder::selected_file(&self.log, header), self.paths().next())
        {
            let folder = tempfile::tempdir().map_err(Error::in_temporary_folder)?;
            let disk =
                FileDisk::create(folder.path().join("base"), header.disk_size_bytes.unwrap_or(0))?;
            crate::folder::copy_base(&self.log, file, &disk)?;
            let file = disk.file().try_clone()?;
            return Ok(vec![("", Arc::new(disk), Some(file))]);
        }
        let open = |(name, path)| {
            let options = self.access.options().read_only(true);
            // A log of a qcow2 file's own bytes has that file's size.
            let is_of_bytes = |image: &Result<Image>| {
                let file_bytes = std::fs::metadata(path).ok().map(|file| file.len());
                let disk_bytes = image.as_ref().ok().map(Disk::size_bytes);
                file_bytes.is_some()
                    && file_bytes == header.disk_size_bytes
                    && disk_bytes != file_bytes
            };
            let image = match options.open(path) {
                image if self.access.image_format.is_none() && is_of_bytes(&image) => {
                    options.format(Some(ImageFormat::Raw)).open(path)?
                }
                image => image?,
            };
            let file = image.as_file().map(|disk| disk.file().try_clone()).transpose()?;
            Ok((name, Arc::new(image) as _, file))
        };
        self.paths().map(open).collect()
    }

    /// Keeps a running recorder from folding more into them, or removing segments. Call it before reading the log.
    pub(crate) fn hold_still(&self) -> Result<Vec<File>> {
        self.paths().filter(|base| base.1.is_file()).map(|base| hold_still(base.1)).collect()
    }

    pub(crate) fn trace(&self) -> Result<Trace> {
        let trace = self.log.open_with(&self.log.options().spool(true).all_devices(true))?;
        let has_base = trace.header().is_folder && self.paths().next().is_some();
        crate::folder::refuse_flags(&[("a base, which its log holds,", has_base)]).map(|()| trace)
    }

    pub(crate) fn history(&self, trace: Trace) -> Result<History<Trace>> {
        let bases = self.open(trace.header())?;
        let history = History::new(trace);
        Ok(bases
            .into_iter()
            .fold(history, |history, (name, disk, file)| history.base(name, disk, file)))
    }

    /// How to give them again, each word quoted for a shell.
    pub(crate) fn command_line(&self) -> String {
        let mut words = vec![self.log.log.display().to_string()];
        words.extend(LogArgs::given_flags());
        words.extend(self.base.iter().map(|path| path.display().to_string()));
        words.extend(
            self.images.iter().map(|(name, path)| format!("--image={name}={}", path.display())),
        );
        Vec::from_iter(words.iter().map(|word| shlex::try_quote(word).unwrap_or_default()))
            .join(" ")
    }
}

pub(crate) fn hold_still(path: &Path) -> Result<File> {
    let (file, began) =
        (File::open(path).map_err(|error| Error::from(error).at(path.display()))?, Instant::now());
    let told = std::sync::Once::new();
    // A file system without locks cannot be helped.
    while let Err(TryLockError::WouldBlock) = file.try_lock_shared() {
        if began.elapsed() > LOCK_TIMEOUT {
            return Err(Error::refused(
                "another program is changing it; give a base that stands still",
            )
            .at(path.display()));
        }
        if began.elapsed().as_secs() > 0 {
            told.call_once(|| {
                console::tell("note", format_args!("waiting for the lock on {}", path.display()))
            });
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}
