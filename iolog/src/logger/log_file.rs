//! Creates the files that a logger writes, and makes them durable.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use crate::native::FramesOut;
use crate::{Error, Header, Result, files};

#[derive(Debug)]
pub(super) struct LogFile {
    pub(super) file: File,
    pub(super) path: PathBuf,
    /// False for a pipe or a character device, which can be neither synced nor rewound.
    pub(super) is_regular: bool,
    name_is_durable: AtomicBool,
}

impl LogFile {
    pub(super) fn create(path: &Path, header: &Header, overwrite: bool) -> Result<Self> {
        Self::open(path, header, overwrite).map_err(|error| error.at(path.display()))
    }

    /// Creates the first of `names` that is not taken.
    pub(super) fn create_first_free(
        names: impl Iterator<Item = PathBuf>,
        header: &Header,
    ) -> Result<Self> {
        let mut free = names.filter(|name| name.symlink_metadata().is_err());
        Self::create(
            &free.next().ok_or_else(|| Error::invalid("no file name is free"))?,
            header,
            false,
        )
    }

    fn open(path: &Path, header: &Header, overwrite: bool) -> Result<Self> {
        let existing = fs::metadata(path).ok().map(|metadata| metadata.file_type());
        let mut path = path.to_owned();
        let is_regular = !existing.is_some_and(crate::disk::is_stream);
        if existing.is_some() && is_regular {
            if !(overwrite && existing.is_some_and(|kind| kind.is_file())) {
                let error = io::Error::new(
                    io::ErrorKind::AlreadyExists,
                    "it exists and will not be overwritten",
                );
                return Err(error.into());
            }
            // A new file, so that it has our permissions and other links keep the old log.
            // A symbolic link stays, and what it leads to is replaced.
            path = fs::canonicalize(path)?;
            fs::remove_file(&path)?;
        }
        let mut options = OpenOptions::new();
        options.write(true);
        if header.has_payloads() {
            crate::disk::keep_private(&mut options);
        }
        // Where it can, it has its header before its name, so that no kill leaves it empty.
        let bytes = FramesOut::header_bytes(header)?;
        let begun = is_regular.then(|| files::create_unnamed(&path, &options)).flatten().filter(
            |mut file| {
                file.write_all(&bytes)
                    .and_then(|()| file.rewind())
                    .and_then(|()| files::give_name(file, &path))
                    .is_ok()
            },
        );
        let file = begun.map_or_else(|| options.create_new(is_regular).open(&path), Ok)?;
        // Absolute, so that later files land beside it if the program changes its folder.
        let path = std::path::absolute(path)?;
        Ok(Self { file, path, is_regular, name_is_durable: AtomicBool::new(false) })
    }

    pub(super) fn sync(&self) -> Result<()> {
        if !self.is_regular {
            return Ok(());
        }
        let mut synced = self.file.sync_data();
        if !self.name_is_durable.load(Ordering::Acquire) {
            synced = synced.and_then(|()| files::sync_folder_of(&self.path));
            self.name_is_durable.store(synced.is_ok(), Ordering::Release);
        }
        synced.map_err(|error| Error::from(error).at(self.path.display()))
    }
}
