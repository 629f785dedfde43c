//! Arguments that several commands share, so that they are spelled one way.

use std::path::PathBuf;

use clap::Args;
use iolog::{Point, Result, Window};
use iolog_formats::{Format, Image, ImageFormat, ImageOptions, Trace, TraceOptions};

#[derive(Args)]
pub(crate) struct LogArgs {
    /// A trace in any known format, plain or gzipped; - is standard input
    pub(crate) log: PathBuf,
    /// Read the log as this format, whatever it looks like
    #[arg(long, help_heading = "Input")]
    format: Option<Format>,
}

impl LogArgs {
    pub(crate) fn options(&self) -> TraceOptions {
        Trace::options().format(self.format)
    }

    pub(crate) fn open(&self) -> Result<Trace> {
        self.options().open(&self.log)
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
}

impl ImageArgs {
    pub(crate) fn options(&self) -> ImageOptions {
        Image::options().format(self.image_format)
    }
}
