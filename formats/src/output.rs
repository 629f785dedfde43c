//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use iolog::files::{create_unnamed, give_name, is_stream, keep_private, sync_folder_of};
use iolog::{Error, Header, Result};
use tempfile::TempPath;

use crate::Hint;
use crate::identity::identity;

const NOT_STDOUT: &str = "standard output cannot be used here; name a file";
const PREFIX: &str = ".iolog-";

/// A file that gets its name only from [`keep`](Self::keep). Dropped before that, it is gone.
///
/// A named pipe or a character device is written as it is.
pub struct OutputFile {
    out: BufWriter<Box<dyn Write + Send>>,
    path: PathBuf,
    /// It has no name at all where the system allows, so that not even a kill leaves it behind.
    temporary: Option<(Option<TempPath>, File)>,
    overwrite: bool,
}

impl OutputFile {
    /// Begins the file for a log with this header. Only its owner can read one with payloads.
    pub fn create(path: &Path, overwrite: bool, header: &Header) -> Result<Self> {
        Self::open(path, overwrite, header.has_payloads()).map_err(|error| error.at(path.display()))
    }

    /// Refuses a name for an output that would replace `image`, or without `overwrite` any other file.
    pub fn check_name(path: &Path, overwrite: bool, image: &Path) -> Result<()> {
        let cause = match identity(path) {
            _ if path == "-" => NOT_STDOUT,
            None => return Ok(()),
            taken if taken == identity(image) => "it is the image; name another file",
            taken if open_files().any(|open| identity(&open) == taken) => {
                "the image uses it; name another file"
            }
            Some(_) if overwrite => return Ok(()),
            Some(_) => return Err(exists().at(path.display())),
        };
        Err(Error::refused(cause).at(path.display()))
    }

    pub(crate) fn open(path: &Path, overwrite: bool, private: bool) -> Result<Self> {
        let (mut path, mut temporary) = (path.to_owned(), None);
        let out: Box<dyn Write + Send> = match fs::metadata(&path) {
            _ if path == Path::new("-") => return Err(Error::refused(NOT_STDOUT)),
            Ok(existing) if is_stream(existing.file_type()) => {
                Box::new(File::options().write(true).open(&path)?)
            }
            Ok(existing) if !existing.is_file() => {
                return Err(Error::refused("it is not a regular file"));
            }
            Ok(_) if !overwrite => return Err(exists()),
            existing => {
                if existing.is_ok() {
                    // A link such as /dev/stdout stays, and what it leads to is replaced.
                    path = fs::canonicalize(&path)?;
                }
                let (file, name) = create_beside(&path, private)?;
                temporary = Some((name, file.try_clone()?));
                Box::new(file)
            }
        };
        Ok(Self { out: BufWriter::with_capacity(64 << 10, out), path, temporary, overwrite })
    }

    pub(crate) fn regular_file(&self) -> Option<&File> {
        self.temporary.as_ref().map(|temporary| &temporary.1)
    }

    /// Gives it its name, and makes both durable.
    pub fn keep(mut self) -> Result<()> {
        self.flush()?;
        let Some((name, file)) = self.temporary else { return Ok(()) };
        let kept = file.sync_all().and_then(|()| {
            let name = name.map_or_else(|| give_temporary_name(&file, &self.path), Ok)?;
            let renamed = if self.overwrite {
                name.persist(&self.path)
            } else {
                name.persist_noclobber(&self.path)
            };
            renamed.map_err(|failure| failure.error)?;
            sync_folder_of(&self.path)
        });
        kept.map_err(|error| Error::from(error).at(self.path.display()))
    }

    fn named(&self, error: io::Error) -> io::Error {
        Error::from(error).at(self.path.display()).into()
    }
}

fn exists() -> Error {
    Error::refused("it exists").with_hint(Hint::Overwrite)
}

/// Names for the files that we have opened, among which are an image's backing and data files.
fn open_files() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries
        .filter(|entry| !matches!(entry.file_name().to_str(), Some("0" | "1" | "2")))
        .map(|entry| entry.path())
}

fn folder_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default())
}

fn create_beside(path: &Path, private: bool) -> io::Result<(File, Option<TempPath>)> {
    let (folder, mut options) = (folder_of(path)?, File::options());
    options.write(true);
    if private {
        keep_private(&mut options);
    }
    if let Some(file) = create_unnamed(path, &options) {
        return Ok((file, None));
    }
    let named = tempfile::Builder::new()
        .prefix(PREFIX)
        .make_in(folder, |name| options.create_new(true).open(name));
    named.map(|named| named.into_parts()).map(|(file, name)| (file, Some(name)))
}

/// A name of its own first, since only a rename can replace a file.
fn give_temporary_name(file: &File, path: &Path) -> io::Result<TempPath> {
    let link = |name: &Path| give_name(file, name);
    Ok(tempfile::Builder::new().prefix(PREFIX).make_in(folder_of(path)?, link)?.into_temp_path())
}

impl Write for OutputFile {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.out.write(data).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| self.named(error))
    }
}
