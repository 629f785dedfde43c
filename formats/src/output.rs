//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
#[cfg(unix)]
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use iolog::internal::sync_folder_of;
use iolog::{Error, Header, Payload, Result};
use tempfile::TempPath;

use crate::identity::identity;

const EXISTS: &str = "it exists; use --force to replace it";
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
        let private = header.read_payload.max(header.write_payload) > Payload::None;
        Self::open(path, overwrite, private).map_err(|error| error.at(path.display()))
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
            Some(_) => EXISTS,
        };
        Err(Error::refused(cause).at(path.display()))
    }

    pub(crate) fn open(path: &Path, overwrite: bool, private: bool) -> Result<Self> {
        let (mut path, mut temporary) = (path.to_owned(), None);
        let out: Box<dyn Write + Send> = match fs::metadata(&path) {
            _ if path == Path::new("-") => return Err(Error::refused(NOT_STDOUT)),
            Ok(existing) if is_stream(&existing) => {
                Box::new(File::options().write(true).open(&path)?)
            }
            Ok(existing) if !existing.is_file() => {
                return Err(Error::refused("it is not a regular file"));
            }
            Ok(_) if !overwrite => {
                return Err(Error::refused(EXISTS));
            }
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
            let name = name.map_or_else(|| give_name(&file, &self.path), Ok)?;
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

#[cfg_attr(not(unix), expect(unused_variables, reason = "only Unix has file modes"))]
fn create_beside(path: &Path, private: bool) -> io::Result<(File, Option<TempPath>)> {
    let (folder, mut options) = (folder_of(path)?, File::options());
    options.write(true);
    #[cfg(unix)]
    options.mode(if private { 0o600 } else { 0o666 });
    #[cfg(target_os = "linux")]
    if Path::new("/proc/self/fd").exists()
        && let Ok(file) = options
            .clone()
            .custom_flags(rustix::fs::OFlags::TMPFILE.bits().cast_signed())
            .open(&folder)
    {
        return Ok((file, None));
    }
    let named = tempfile::Builder::new()
        .prefix(PREFIX)
        .make_in(folder, |name| options.create_new(true).open(name));
    named.map(|named| named.into_parts()).map(|(file, name)| (file, Some(name)))
}

/// Links a nameless file into the folder of `path`, under a name of its own.
#[cfg(target_os = "linux")]
fn give_name(file: &File, path: &Path) -> io::Result<TempPath> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let source = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    let link = |name: &Path| Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    Ok(tempfile::Builder::new().prefix(PREFIX).make_in(folder_of(path)?, link)?.into_temp_path())
}

#[cfg(not(target_os = "linux"))]
fn give_name(_: &File, _: &Path) -> io::Result<TempPath> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(unix)]
fn is_stream(metadata: &fs::Metadata) -> bool {
    use std::os::unix::fs::FileTypeExt;
    metadata.file_type().is_fifo() || metadata.file_type().is_char_device()
}

#[cfg(not(unix))]
fn is_stream(_: &fs::Metadata) -> bool {
    false
}

impl Write for OutputFile {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.out.write(data).map_err(|error| self.named(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|error| self.named(error))
    }
}
