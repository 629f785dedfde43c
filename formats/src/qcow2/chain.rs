//! Opens a qcow2 image and the files that it names, which `imago` is never left to open.

use std::fs;
use std::path::{Path, PathBuf};

use imago::file::File;
use imago::format::drivers::FormatDriverInstance;
use imago::qcow2::Qcow2;
use imago::raw::Raw;
use iolog::{Error, FileDisk, FileOptions, Result};

use super::Layer;
use super::header::Header;
use super::ordered::OrderedFile;
use crate::{Escaped, Hint};

/// Opening and reading recurse through the chain.
const MAX_FILES: usize = 256;

pub(super) struct Chain {
    options: FileOptions,
    /// Where named files must lie, unless any is allowed.
    folder: Option<PathBuf>,
    /// Every file so far, with links resolved.
    opened: Vec<PathBuf>,
}

/// The copy of the descriptor keeps the file's locks.
pub(super) fn storage(file: &FileDisk) -> Result<OrderedFile> {
    Ok(OrderedFile::new(File::try_from(file.file().try_clone()?)?))
}

/// To QEMU, a name with a colon before any slash is an address and no file of that name.
fn plain_path(name: &str) -> Result<&Path> {
    let path = Path::new(name);
    if path.is_relative() && name.split('/').next().is_some_and(|first| first.contains(':')) {
        return Err(Error::refused(
            "its name begins with a protocol; serve the image with qemu-nbd instead",
        ));
    }
    Ok(path)
}

impl Chain {
    pub(super) fn new(image: &Path, options: FileOptions, allow_any: bool) -> Result<Self> {
        let real = fs::canonicalize(image)?;
        let folder = (!allow_any).then(|| real.parent().unwrap_or(&real).to_owned());
        Ok(Self { options, folder, opened: vec![real] })
    }

    /// Opens `file`, which is at `path`, with all that lies under it.
    pub(super) fn open(
        &mut self,
        file: OrderedFile,
        path: &Path,
        write: bool,
    ) -> Result<(Layer, Header)> {
        let header = Header::read(&file, write)?;
        let mut image = Qcow2::<OrderedFile>::open_image(file, write)?;
        if write {
            // As yet it has only its own file.
            image.collect_storage_dependencies().iter().try_for_each(|own| own.follow_tables())?;
        }
        let mut data_file = None;
        if image.requires_external_data_file() {
            let name = image.implicit_external_data_file();
            let name = name.ok_or_else(|| Error::invalid("it does not name its data file"))?;
            let opened = self.open_data_file(name, write);
            data_file =
                Some(opened.map_err(|e| e.at(format_args!("data file {}", Escaped(name))))?);
        }
        let backing = image.implicit_backing_file().filter(|name| !name.is_empty()).map(|name| {
            plain_path(name)
                .and_then(|name| {
                    self.open_backing(&path.with_file_name(name), header.backing_format.as_deref())
                })
                .map_err(|error| error.at(format_args!("backing file {}", Escaped(name))))
        });
        image.set_backing(backing.transpose()?);
        image.set_data_file(data_file);
        Ok((Layer::new(image), header))
    }

    /// QEMU looks for a backing file beside the image, but for a data file in the current folder.
    fn open_data_file(&mut self, name: &str, write: bool) -> Result<OrderedFile> {
        let path = plain_path(name)?;
        self.open_named(path, write).map_err(|error| match path.is_relative() {
            true => error.at("looked for from the current folder, as QEMU does"),
            false => error,
        })
    }

    fn open_backing(&mut self, path: &Path, format: Option<&str>) -> Result<Layer> {
        let file = self.open_named(path, false)?;
        match format {
            Some("qcow2") => Ok(self.open(file, path, false)?.0),
            Some("raw" | "file") => Ok(Layer::new(Raw::open_image(file, false)?)),
            Some(other) => Err(Error::invalid(format_args!(
                "its format is {other:?}, not raw or qcow2; serve the image with qemu-nbd instead"
            ))),
            None => Err(Error::refused(
                "its format is not recorded, and is never guessed; \
                 record it with qemu-img rebase -u -b BACKING -F FORMAT IMAGE",
            )),
        }
    }

    fn open_named(&mut self, path: &Path, write: bool) -> Result<OrderedFile> {
        let real = fs::canonicalize(path)?;
        if self.folder.as_deref().is_some_and(|folder| real.parent() != Some(folder)) {
            return Err(Error::refused(format_args!(
                "{} is outside the image's folder",
                Escaped(real.display())
            ))
            .with_hint(Hint::AllowAnyBacking));
        }
        if self.opened.contains(&real) {
            return Err(Error::invalid("the chain of files loops back to it"));
        }
        iolog::limits::check(self.opened.len() as u64 + 1, MAX_FILES as u64, "files in a chain")?;
        let file = self.options.clone().read_only(!write).open(&real)?;
        self.opened.push(real);
        storage(&file)
    }
}
