//! A file that appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use iolog::{Error, Header, Payload, Result};
use tempfile::TempPath;

/// A file that gets its name only from [`keep`](Self::keep). Dropped before that, it is gone.
///
/// `-` is standard output. That, a named pipe and a character device are written as they are.
pub struct OutputFile {
    out: BufWriter<Box<dyn Write + Send>>,
    path: PathBuf,
    temporary: Option<(TempPath, File)>,
    overwrite: bool,
}

impl OutputFile {
    /// Begins the file for a log with this header. Only its owner can read one with payloads.
    pub fn create(path: &Path, overwrite: bool, header: &Header) -> Result<Self> {
        let private = header.read_payload.max(header.write_payload) > Payload::None;
        Self::open(path, overwrite, private).map_err(|error| error.at(path.display()))
    }

    fn open(path: &Path, overwrite: bool, private: bool) -> Result<Self> {
        let (mut path, mut temporary) = (path.to_owned(), None);
        let out: Box<dyn Write + Send> = match fs::metadata(&path) {
            _ if path == Path::new("-") => Box::new(io::stdout()),
            Ok(existing) if is_stream(&existing) => {
                Box::new(File::options().write(true).open(&path)?)
            }
            Ok(existing) if !existing.is_file() => {
                return Err(Error::refused("it is not a regular file"));
            }
            Ok(_) if !overwrite => {
                return Err(Error::refused("it exists; use --force to replace it"));
            }
            existing => {
                if existing.is_ok() {
                    // A link such as /dev/stdout stays, and what it leads to is replaced.
                    path = fs::canonicalize(&path)?;
                }
                let (file, name) = create_beside(&path, private)?.into_parts();
                temporary = Some((name, file.try_clone()?));
                Box::new(file)
            }
        };
        Ok(Self { out: BufWriter::with_capacity(64 << 10, out), path, temporary, overwrite })
    }

    /// The name that it has until it is kept.
    pub fn temporary_path(&self) -> Option<&Path> {
        self.temporary.as_ref().map(|temporary| &*temporary.0)
    }

    /// Makes it durable and gives it its name.
    pub fn keep(mut self) -> Result<()> {
        self.flush()?;
        let Some((name, file)) = self.temporary else { return Ok(()) };
        let kept = file.sync_all().and_then(|()| {
            let renamed = if self.overwrite {
                name.persist(&self.path)
            } else {
                name.persist_noclobber(&self.path)
            };
            renamed.map_err(|failure| failure.error)
        });
        kept.map_err(|error| Error::from(error).at(self.path.display()))
    }

    fn named(&self, error: io::Error) -> io::Error {
        Error::from(error).at(self.path.display()).into()
    }
}

fn create_beside(path: &Path, private: bool) -> io::Result<tempfile::NamedTempFile> {
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    tempfile::Builder::new().prefix(".iolog-").make_in(folder, |name| {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, if private { 0o600 } else { 0o666 });
        options.write(true).create_new(true).open(name)
    })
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
