//! Checks each image with a command.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iolog::{Disk, Error, Extent, FileDisk, Flags, Result, Source, named, sparse};
use iolog_support::command::{self, Ending};

use super::checker::{Fault, Verdict, gist};
use super::image::{Crash, Overlay};
use super::layer::Layer;
use super::{CrashTest, Report};

/// Copying this much costs about as much as a mount.
const CHEAP_COPY_BYTES: u64 = 8 << 20;
/// Linux starts no program with a variable of 128 KiB.
const MAX_VARIABLE_BYTES: usize = 100_000;
/// Each takes a share of the stack while its image is delivered.
const MAX_DISKS: u64 = 64;
const KEPT_OUTPUT_BYTES: usize = 4096;
const FILE_NAME: &str = "disk.raw";

named! {
    /// How a command gets its image.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Delivery as "delivery" {
        /// The first that works of a reflink, a mount and a copy. Small images are never mounted.
        #[default]
        Auto = "auto",
        /// As a file that shares the base's blocks.
        Reflink = "reflink",
        /// Through the [`Mounter`].
        Fuse = "fuse",
        /// As a sparse copy.
        Copy = "copy",
    }
}

/// Shows a disk as a file, without copying it.
pub trait Mounter: Sync {
    /// Shows `disk` in `folder`, which does not exist yet, for as long as `user` runs. That is
    /// called once, with the file's path.
    fn mount(&self, disk: Arc<dyn Disk>, folder: &Path, user: &mut dyn FnMut(&Path)) -> Result<()>;
}

impl<S: Source> CrashTest<'_, S> {
    /// Runs the command that `command_for` makes for each image's path, with `IOLOG_MARK` and
    /// `IOLOG_STATE` set. Any end but exit status 0 within `timeout` is a failure.
    pub fn check_with_command(
        self,
        command_for: impl Fn(&Path) -> Command + Sync,
        timeout: Duration,
        delivery: Delivery,
        mounter: Option<&dyn Mounter>,
    ) -> Result<Report> {
        let command_for = |images: &[(&str, &Path)]| match images {
            [(_, path)] => Ok(command_for(path)),
            _ => Err(Error::invalid(
                "the log covers several disks, and the checker takes only one image",
            )),
        };
        self.check_devices_with_command(command_for, timeout, delivery, mounter)
    }

    /// The same, where `command_for` is given the name and the image's path of each disk.
    pub fn check_devices_with_command(
        mut self,
        command_for: impl Fn(&[(&str, &Path)]) -> Result<Command> + Sync,
        timeout: Duration,
        delivery: Delivery,
        mounter: Option<&dyn Mounter>,
    ) -> Result<Report> {
        if self.settings.recovery_depth > 0 {
            return Err(Error::invalid(
                "only a closure's recovery can be crashed, not a command's",
            ));
        }
        let (surveyed, mut providers) = (self.survey_window()?, Vec::new());
        iolog::limits::check(surveyed.1.len() as u64, MAX_DISKS, "disks for a checker")?;
        for base in surveyed.0.match_bases(&self.bases)? {
            let base = base.and_then(|base| base.file.as_ref()).map(File::try_clone).transpose()?;
            let (cannot_reflink, cannot_mount) = Default::default();
            providers.push(ImageProvider { delivery, base, mounter, cannot_reflink, cannot_mount });
        }
        let stop = self.settings.watch.stop_flag();
        self.search(surveyed, &|crash| {
            deliver_all(&providers, crash, &[], &|images| {
                run(command_for(images)?, crash, timeout, &stop)
            })
        })
    }
}

/// Delivers the images of the disks after those that are `ready`, and then runs `user`.
fn deliver_all(
    providers: &[ImageProvider<'_>],
    crash: &Crash,
    ready: &[(&str, &Path)],
    user: &dyn Fn(&NamedPaths<'_>) -> Result<Verdict>,
) -> Result<Verdict> {
    let Some(disk) = crash.case.disks.get(ready.len()) else { return user(ready) };
    providers[ready.len()].deliver(disk.layer(), &|path| {
        deliver_all(providers, crash, &[ready, &[(&*disk.point.device, path)]].concat(), user)
    })
}

fn run(
    mut command: Command,
    crash: &Crash,
    timeout: Duration,
    stop: &AtomicBool,
) -> Result<Verdict> {
    let (mark, state) = (crash.mark().unwrap_or_default(), crash.state());
    if mark.contains('\0') {
        return Err(Error::invalid(format_args!("IOLOG_MARK cannot hold the mark {mark:?}")));
    }
    command.env("IOLOG_MARK", mark);
    command.env("IOLOG_STATE", if state.len() <= MAX_VARIABLE_BYTES { &state } else { "" });
    Ok(match command::run(&mut command, timeout, stop)? {
        None => Verdict::Unknown,
        Some((Ending::Code(0), _)) => Verdict::Passed,
        Some((ending, printed)) => {
            let from = printed.ceil_char_boundary(printed.len().saturating_sub(KEPT_OUTPUT_BYTES));
            let (reason, output) = (ending.to_string(), printed[from..].to_owned());
            let gist = gist(&reason, &printed.replace(&state, ""));
            Verdict::Failed(Arc::new(Fault { gist, reason, output }))
        }
    })
}

type NamedPaths<'a> = [(&'a str, &'a Path)];
type User<'a> = &'a dyn Fn(&Path) -> Result<Verdict>;

struct ImageProvider<'a> {
    delivery: Delivery,
    base: Option<File>,
    mounter: Option<&'a dyn Mounter>,
    cannot_reflink: AtomicBool,
    cannot_mount: AtomicBool,
}

impl ImageProvider<'_> {
    fn deliver(&self, layer: Layer, user: User<'_>) -> Result<Verdict> {
        let folder = command::private_folder()?;
        let path: PathBuf = folder.path().join(FILE_NAME);
        let is_auto = self.delivery == Delivery::Auto;
        if self.delivery == Delivery::Reflink || (is_auto && !self.cannot_reflink.load(Relaxed)) {
            match self.reflink(&layer, &path) {
                Ok(()) => return user(&path),
                Err(_) if is_auto => self.cannot_reflink.store(true, Relaxed),
                Err(error) => return Err(error.at("cannot reflink the base into TMPDIR")),
            }
        }
        if self.delivery == Delivery::Fuse
            || (is_auto && !self.cannot_mount.load(Relaxed) && !is_small(&layer)?)
        {
            let mut verdict = None;
            let mounted = match self.mounter {
                Some(mounter) => mounter.mount(
                    Arc::new(Overlay::new(layer.clone())),
                    &folder.path().join("mount"),
                    &mut |path| verdict = Some(user(path)),
                ),
                None => Err(Error::invalid("there is nothing to mount images with")),
            };
            match verdict {
                Some(verdict) => return mounted.and(verdict),
                None if is_auto => self.cannot_mount.store(true, Relaxed),
                None => return mounted.and(Err(Error::invalid("the mounter showed no file"))),
            }
        }
        (File::create(&path).and_then(|file| sparse::copy(&Overlay::new(layer), &file)))
            .map_err(|error| Error::from(error).at(path.display()))?;
        user(&path)
    }

    fn reflink(&self, layer: &Layer, path: &Path) -> Result<()> {
        let base = self.base.as_ref().ok_or_else(|| Error::invalid("no raw base was given"))?;
        iolog::files::share_blocks(base, &File::create(path)?)?;
        patch(layer, path)
    }
}

/// Turns a copy of the base into the image.
fn patch(layer: &Layer, path: &Path) -> Result<()> {
    let (disk, image) = (FileDisk::open(path)?, Overlay::new(layer.clone()));
    disk.resize(layer.size_bytes(), Flags::NONE)?;
    for (run, ()) in layer.changes().overlapping(Extent::new(0, layer.size_bytes())) {
        disk.write_zeroes(run, true, Flags::NONE)?;
        sparse::copy_data(&image, run, disk.file())?;
    }
    Ok(())
}

fn is_small(layer: &Layer) -> Result<bool> {
    let whole = Extent::new(0, layer.size_bytes());
    Ok(sparse::has_at_most(&Overlay::new(layer.clone()), whole, CHEAP_COPY_BYTES)?)
}

#[cfg(test)]
mod tests {
    use super::super::layer::Bytes;
    use super::*;

    // Few file systems can reflink, so a plain copy stands in for one.
    #[test]
    fn a_patched_copy_of_the_base_is_the_image() {
        let folder = tempfile::tempdir().unwrap();
        let [base, copy] = ["base", "copy"].map(|name| folder.path().join(name));
        [&base, &copy].iter().for_each(|path| std::fs::write(path, [7; 9000]).unwrap());
        let mut durable = Layer::on_disk(Arc::new(FileDisk::open(&base).unwrap()));
        durable.overwrite(Extent::new(10, 5000), None);
        durable.resize(8000);
        let mut layer = Layer::on(Arc::new(durable));
        layer.resize(10_000);
        layer.overwrite(Extent::new(9500, 3), Bytes::new(9500, b"new"));
        patch(&layer, &copy).unwrap();
        let expected = [&[7; 10][..], &[0; 5000], &[7; 2990], &[0; 1500], b"new", &[0; 497]];
        assert_eq!(std::fs::read(copy).unwrap(), expected.concat());
    }
}
