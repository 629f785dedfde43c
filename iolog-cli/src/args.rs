//! Arguments that several commands share, so that they are spelled one way.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use iolog::{Point, Result, Window};
use iolog_formats::{
    FioWait, Image, ImageFormat, ImageOptions, Level, TimeUnit, Trace, TraceOptions,
};
use iolog_replay::fuzz::Settings;

use crate::fuzzing::{self, AnyFormat};
use crate::units::{parse_duration, parse_size};

#[derive(Args)]
pub(crate) struct LogArgs {
    /// A trace in any known format, plain or gzipped; - is standard input
    pub(crate) log: PathBuf,
    /// Read the log as this format, whatever it looks like
    #[arg(long, value_parser = AnyFormat::input, help_heading = "Input")]
    format: Option<AnyFormat>,
    /// The fuzz target's settings, for --format fuzz and --to corpus; its failures print them
    #[arg(long, value_name = "SETTINGS", help_heading = "Input")]
    pub(crate) fuzz_settings: Option<Settings>,
    /// Which disk or file to take, from a trace that has several
    #[arg(long, value_name = "ID", help_heading = "Input")]
    device: Option<String>,
    /// What "wait" means in a fio version 2 log: absolute-ms, as fio runs it, or relative-us
    #[arg(long, value_name = "MEANING", help_heading = "Input")]
    fio_wait: Option<FioWait>,
    /// Where to take a block trace's requests: device, as the driver got them, or queue, as submitted
    #[arg(long, help_heading = "Input")]
    level: Option<Level>,
    /// What times count, where the trace does not say: s, ms, us or ns
    #[arg(long, value_name = "UNIT", help_heading = "Input")]
    time_unit: Option<TimeUnit>,
    /// The size of a block in an SPC or Tencent trace [default: 512]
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
    }

    pub(crate) fn open(&self) -> Result<Trace> {
        self.open_with(&self.options())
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
    /// Begin at this point: mark:NAME, event:N or a time such as 1.5s
    #[arg(long, value_name = "POINT")]
    from: Option<Point>,
    /// End with this point, which is included
    #[arg(long, value_name = "POINT")]
    until: Option<Point>,
}

impl WindowArgs {
    pub(crate) fn window(&self) -> Window {
        Window::new(self.from.clone(), self.until.clone())
    }
}

#[derive(Args)]
pub(crate) struct ImageArgs {
    /// A raw file, a block device, a .qcow2 file or an NBD URI
    pub(crate) image: PathBuf,
    /// What the image is, where its name does not say: raw or qcow2
    #[arg(long, value_name = "FORMAT", help_heading = "Image")]
    image_format: Option<ImageFormat>,
    /// Let a qcow2 image name backing and data files outside its own folder
    #[arg(long, help_heading = "Image")]
    allow_backing: bool,
    /// How long an NBD server may take to answer
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration, help_heading = "Image")]
    nbd_timeout: Duration,
}

impl ImageArgs {
    pub(crate) fn options(&self) -> ImageOptions {
        Image::options()
            .format(self.image_format)
            .allow_any_backing(self.allow_backing)
            .timeout(self.nbd_timeout)
    }
}
