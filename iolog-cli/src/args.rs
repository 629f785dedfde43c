//! Arguments that several commands share, so that they are spelled one way.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use iolog::{Error, ErrorKind, Point, Result, Window};
use iolog_formats::{
    Columns, FioWait, Image, ImageFormat, ImageOptions, Level, OpCodes, TimeUnit, Trace,
    TraceOptions,
};
use iolog_replay::fuzz::Settings;

use crate::fuzzing::{self, AnyFormat};
use crate::units::{parse_duration, parse_size};

/// Parses one of `names`, which help, the manual and completions then list.
pub(crate) fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

#[derive(Args, Clone)]
pub(crate) struct LogArgs {
    /// A trace in any known format, plain, compressed or in a tar archive; - is standard input
    pub(crate) log: PathBuf,
    /// Read the log as this format, whatever it looks like
    #[arg(long, value_parser = AnyFormat::input(), help_heading = "Input")]
    format: Option<AnyFormat>,
    /// Read it as a table: time:ms,_,offset:sectors,length,op in the file's order, or pairs such as LBA=offset:sectors
    ///
    /// The roles are time, end, duration, op, offset, length, device, error, pid, name, queue and action,
    /// and _ skips a column. Times count s, ms, us or ns; offsets and lengths count bytes, or sectors of 512.
    /// The manual's page on tables has rarer roles and units.
    #[arg(long, value_name = "COLUMNS", help_heading = "Input")]
    columns: Option<Columns>,
    /// What a table's codes for operations mean, such as 1=read,0=write,9=skip
    #[arg(long, value_name = "CODES", allow_hyphen_values = true, help_heading = "Input")]
    ops: Option<OpCodes>,
    /// The fuzz target's settings, for --format fuzz and --to corpus; its failures print them
    #[arg(long, value_name = "SETTINGS", help_heading = "Input")]
    pub(crate) fuzz_settings: Option<Settings>,
    /// Take only this disk, from a log or a trace that has several; or only the file with this path, from the log of a folder
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    pub(crate) device: Option<String>,
    /// What "wait" means in a fio version 2 log: as fio runs it [default], or as its manual says
    #[arg(long, value_name = "MEANING", value_parser = one_of::<FioWait>(FioWait::NAMES), help_heading = "Input")]
    fio_wait: Option<FioWait>,
    /// Where to take a block trace's requests: as the device got them [default], or as they were queued
    #[arg(long, value_parser = one_of::<Level>(Level::NAMES), help_heading = "Input")]
    pub(crate) level: Option<Level>,
    /// What times count, where the trace does not say
    #[arg(long, value_name = "UNIT", value_parser = one_of::<TimeUnit>(TimeUnit::NAMES), help_heading = "Input")]
    time_unit: Option<TimeUnit>,
    /// The size of a block in a table that counts blocks, as SPC and Tencent do [default: 512]
    #[arg(long, value_name = "BYTES", value_parser = parse_block_size, help_heading = "Input")]
    block_size: Option<NonZeroU32>,
}

pub(crate) fn parse_block_size(text: &str) -> Result<NonZeroU32, String> {
    let bytes = parse_size(text)?;
    let bytes = u32::try_from(bytes).ok().and_then(NonZeroU32::new);
    bytes.ok_or_else(|| "it must be at least 1 and less than 4 GiB".into())
}

impl LogArgs {
    pub(crate) fn options(&self) -> TraceOptions {
        Trace::options()
            .format(self.format.and_then(AnyFormat::trace))
            .device(self.device.clone())
            .fio_wait(self.fio_wait.unwrap_or_default())
            .level(self.level)
            .time_unit(self.time_unit)
            .block_bytes(self.block_size)
            .columns(self.columns.clone())
            .ops(self.ops.clone())
    }

    pub(crate) fn open(&self) -> Result<Trace> {
        self.open_with(&self.options())
    }

    /// For a command that handles several disks.
    pub(crate) fn open_all(&self) -> Result<Trace> {
        self.open_with(&self.options().all_devices(true))
    }

    /// Opens it and a log to compare it with.
    pub(crate) fn open_beside(&self, other: &Path, all_devices: bool) -> Result<[Trace; 2]> {
        let options = self.options().all_devices(all_devices);
        match self.is_artifact() {
            true => Ok([self.open()?, options.open(other)?]),
            false => options.open_pair(&self.log, other),
        }
    }

    /// The flags of this kind that this process was given, each as one word.
    pub(crate) fn given_flags() -> Vec<String> {
        let (own, all) =
            (Self::augment_args(clap::Command::new("")), crate::command().get_matches());
        let word = |flag: &clap::Arg| {
            let value = all.subcommand()?.1.get_raw(flag.get_id().as_str())?.next()?;
            Some(format!("--{}={}", flag.get_long()?, value.display()))
        };
        own.get_arguments().filter_map(word).collect()
    }

    pub(crate) fn is_pipe(&self) -> bool {
        self.log == Path::new("-") || (self.log.exists() && !self.log.is_file())
    }

    /// `None` if it lies before the log. With --device too, it counts from the end of the whole log.
    fn resolve(&self, point: &Point) -> Result<Option<Point>> {
        point.resolve(|| {
            if self.is_pipe() {
                return Err(Error::refused(format_args!(
                    "{point} needs the log's end first; give a file and not a pipe"
                )));
            }
            self.open_with(&self.options().device(None).all_devices(true))
        })
    }

    /// Where a window begins. One that is longer than the log takes all of it.
    pub(crate) fn first_point(&self, point: Option<&Point>) -> Result<Option<Point>> {
        point.map_or(Ok(None), |point| self.resolve(point))
    }

    pub(crate) fn last_point(&self, point: Option<&Point>) -> Result<Option<Point>> {
        let missing = |point| {
            Error::new(
                ErrorKind::MissingPoint,
                format_args!("the log has no {point}: it is not that long"),
            )
        };
        point.map(|point| self.resolve(point)?.ok_or_else(|| missing(point))).transpose()
    }

    /// The chosen disk is read as one without a name, which any image would fit.
    pub(crate) fn check_names(&self, images: &[NamedPath]) -> Result<()> {
        let mut names = images.iter().map(|image| &image.0).filter(|name| !name.is_empty());
        match self
            .device
            .as_ref()
            .and_then(|chosen| Some((chosen, names.find(|&name| name != chosen)?)))
        {
            Some((chosen, name)) => Err(Error::invalid(format_args!(
                "--device chooses {chosen:?}, but an image is given for {name:?}"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn is_artifact(&self) -> bool {
        self.format == Some(AnyFormat::Fuzz)
    }

    pub(crate) fn open_with(&self, options: &TraceOptions) -> Result<Trace> {
        if self.is_artifact() {
            fuzzing::open_artifact(&self.log, self.fuzz_settings.as_ref())
        } else {
            options.open(&self.log)
        }
    }
}

#[derive(Args)]
pub(crate) struct WindowArgs {
    /// Begin at this point: mark:NAME, event:N, a time such as 1.5s, start, end, or end-2s
    #[arg(long, value_name = "POINT")]
    pub(crate) from: Option<Point>,
    /// End with this point, which is included
    #[arg(long, value_name = "POINT")]
    pub(crate) until: Option<Point>,
}

impl WindowArgs {
    pub(crate) fn window(&self, log: &LogArgs) -> Result<Window> {
        Ok(Window::new(log.first_point(self.from.as_ref())?, log.last_point(self.until.as_ref())?))
    }
}

/// What every command takes that answers a question about a log, or a part of one.
#[derive(Args)]
pub(crate) struct QueryArgs {
    #[command(flatten)]
    pub(crate) window: WindowArgs,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) log: LogArgs,
}

impl QueryArgs {
    pub(crate) fn window(&self) -> Result<Window> {
        self.window.window(&self.log)
    }
}

#[derive(Args)]
pub(crate) struct ImageArgs {
    /// A raw file, a block device, a .qcow2 file or an NBD URI; or a folder, for the log of one
    #[arg(required_unless_present = "images", conflicts_with = "images")]
    image: Option<PathBuf>,
    /// In place of IMAGE, once for each of several disks
    #[arg(long = "image", value_name = "NAME=PATH", value_parser = named_path(), help_heading = "Image")]
    images: Vec<NamedPath>,
    #[command(flatten)]
    access: AccessArgs,
}

/// A disk's name, which is empty if the user gave none, and a file for it.
pub(crate) type NamedPath = (String, PathBuf);

pub(crate) fn named_path() -> impl TypedValueParser<Value = NamedPath> {
    clap::builder::PathBufValueParser::new().try_map(|text| split_name(&text))
}

pub(crate) fn split_name(text: &Path) -> Result<NamedPath> {
    match text.to_str().and_then(|text| text.split_once('=')) {
        Some((name, path)) if !name.is_empty() && !path.is_empty() => {
            Ok((name.into(), path.into()))
        }
        _ => Err(Error::invalid(format_args!("{text:?} is not NAME=PATH, such as data=data.raw"))),
    }
}

/// Fails if two disks would be written to one file, which need not exist yet.
pub(crate) fn check_distinct<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let resolved = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        path.canonicalize()
            .ok()
            .or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    };
    let mut seen = HashSet::new();
    match paths.into_iter().find(|&path| !seen.insert(resolved(path).unwrap_or(path.clone()))) {
        Some(path) => Err(Error::invalid("it is given for another disk too").at(path.display())),
        None => Ok(()),
    }
}

impl ImageArgs {
    pub(crate) fn options(&self) -> ImageOptions {
        self.access.options()
    }

    pub(crate) fn are_named(&self) -> bool {
        self.image.is_none()
    }

    pub(crate) fn all(&self) -> Vec<NamedPath> {
        self.image
            .iter()
            .map(|path| (String::new(), path.clone()))
            .chain(self.images.iter().cloned())
            .collect()
    }
}

#[derive(Args)]
pub(crate) struct AccessArgs {
    /// What the image is, where its name does not say
    #[arg(long, value_name = "FORMAT", value_parser = one_of::<ImageFormat>(ImageFormat::NAMES), help_heading = "Image")]
    pub(crate) image_format: Option<ImageFormat>,
    /// Let a qcow2 image name backing and data files outside its own folder
    #[arg(long, help_heading = "Image")]
    allow_backing: bool,
    /// How long an NBD server may take to answer
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Image")]
    nbd_timeout: Duration,
}

impl AccessArgs {
    pub(crate) fn options(&self) -> ImageOptions {
        Image::options()
            .format(self.image_format)
            .allow_any_backing(self.allow_backing)
            .timeout(self.nbd_timeout)
    }
}
