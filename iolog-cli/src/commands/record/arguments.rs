//! What `iolog record` can be told.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use clap::{ArgGroup, Args, ValueEnum};
use iolog::{
    Compression, Error, Logger, LoggerBuilder, Mode, Payload, RegisterMask, Result, WhenFull,
};
use iolog_capture::{Fault, Faults, FrontEnd, TracerOptions};

use crate::args::{ImageArgs, NamedPath, one_of, split_name};
use crate::template::CommandArgs;
use crate::units::parse_size;

#[derive(Args)]
#[command(group = ArgGroup::new("front").args(["socket", "listen", "mount", "pid", "trace", "fuse"]))]
#[command(group = ArgGroup::new("traced").args(["pid", "trace"]).conflicts_with("read_only"))]
#[command(group = ArgGroup::new("reach").args(["socket", "listen", "mount", "pid", "command"]).multiple(true).required(true))]
#[command(
    override_usage = "iolog record [OPTIONS] <IMAGE> -o <LOG> [--mount <DIR> | --trace] -- <COMMAND>...
       iolog record [OPTIONS] <IMAGE> -o <LOG> <--socket <PATH> | --listen <ADDR> | --mount <DIR> | --pid <PID>>
       iolog record [OPTIONS] --image <NAME=PATH>... -o <LOG> ...
       iolog record [OPTIONS] <DIR> -o <LOG> [--fuse | --trace] -- <COMMAND>..."
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(super) image: ImageArgs,
    /// The log to write
    #[arg(short, long, value_name = "LOG")]
    pub(super) output: PathBuf,
    /// Replace an existing log or saved base
    #[arg(long)]
    pub(super) force: bool,

    /// Show no line of counts on a terminal
    #[arg(long)]
    pub(super) no_status: bool,
    /// Create the image with this size if it is missing
    #[arg(long, value_name = "BYTES", value_parser = parse_size, help_heading = "Image")]
    pub(super) size: Option<u64>,
    /// Refuse every change
    #[arg(long, conflicts_with = "size", help_heading = "Image")]
    pub(super) read_only: bool,
    /// First copy the image to this raw file, which a replay or a crash test can begin from, and into which a ring or --keep folds what it lets go; with --image, NAME=FILE
    #[arg(long, value_name = "FILE", help_heading = "Image")]
    save_base: Vec<PathBuf>,

    /// Serve NBD on this Unix socket [default with a command: a private one]
    #[arg(long, value_name = "PATH", help_heading = "Front end")]
    socket: Option<PathBuf>,
    /// Serve NBD on this TCP address, or this port of 127.0.0.1
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = "Front end")]
    listen: Option<SocketAddr>,
    /// Accept that anyone who can reach the --listen address can read and write the image
    #[arg(long, requires = "listen", help_heading = "Front end")]
    allow_remote: bool,
    /// Show the image as the file disk.raw in this folder, through FUSE; with --image, as NAME/disk.raw
    #[arg(long, value_name = "DIR", help_heading = "Front end")]
    mount: Option<PathBuf>,
    /// Log hole punches as discards, which is what they are when a loop device sends them
    #[arg(long, requires = "mount", help_heading = "Front end")]
    punch_as_discard: bool,
    /// Log the command's sync and syncfs too; unless you are root, it then cannot use sudo [default: for root, and for a folder]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", requires = "command", help_heading = "Front end")]
    pub(super) watch_sync: Option<bool>,
    /// Trace this running process and its descendants, until Ctrl-C lets them run on
    #[arg(long, conflicts_with = "command", help_heading = "Front end")]
    pub(super) pid: Option<u32>,
    /// Trace the command, which uses the image's or the folder's own path
    #[arg(long, requires = "command", help_heading = "Front end")]
    pub(super) trace: bool,
    /// Record a folder through FUSE [default: if that works here, and else as with --trace]
    #[arg(long, requires = "command", help_heading = "Front end")]
    pub(super) fuse: bool,
    /// Listen here for `iolog mark --control PATH`
    #[arg(long, value_name = "PATH", help_heading = "Front end")]
    pub(super) control: Option<PathBuf>,

    /// Fail the N-th request with this operation, or with N+ all from then on; it can be repeated [default: the first, with EIO]
    #[arg(long, value_name = "OP[:N|:N+][=ERRNO]", help_heading = "Faults")]
    fail: Vec<Fault>,
    /// Count only the requests whose path, file name or disk's name matches this
    #[arg(long, value_name = "GLOB", requires = "fail", help_heading = "Faults")]
    fail_path: Option<String>,

    /// What to keep of reads
    #[arg(long, value_name = "FORM", value_parser = one_of::<Payload>(Payload::NAMES), default_value_t = Payload::Digest, help_heading = "Log")]
    reads: Payload,
    /// What to keep of writes
    #[arg(long, value_name = "FORM", value_parser = one_of::<Payload>(Payload::NAMES), default_value_t = Payload::Data, help_heading = "Log")]
    writes: Payload,
    /// What else to keep of each traced request
    #[arg(
        long,
        value_name = "WHAT",
        value_delimiter = ',',
        requires = "traced",
        help_heading = "Log"
    )]
    sample: Vec<Sample>,
    /// Sample these registers, not the general ones: names such as rip,rsp, or a mask
    #[arg(long, value_name = "MASK", requires = "traced", help_heading = "Log")]
    regs: Option<RegisterMask>,
    /// When events reach the file
    #[arg(long, value_parser = one_of::<Mode>(Mode::NAMES), default_value_t = Mode::Background, help_heading = "Log")]
    pub(super) mode: Mode,
    /// How frames are stored [default: none, or lz4 for a folder]
    #[arg(long, value_name = "METHOD", value_parser = one_of::<Compression>(Compression::NAMES), help_heading = "Log")]
    compression: Option<Compression>,
    /// When the log cannot keep up, drop requests from it rather than slow them down
    #[arg(long, help_heading = "Log")]
    drop_when_full: bool,
    /// How much a ring keeps [default: 16MiB]
    #[arg(long, value_name = "BYTES", value_parser = parse_size, help_heading = "Log")]
    ring_size: Option<u64>,
    /// Write numbered segments of this size
    #[arg(long, value_name = "BYTES", value_parser = parse_size, help_heading = "Log")]
    rotate: Option<u64>,
    /// Keep only the newest N segments [default: all]
    #[arg(long, value_name = "N", requires = "rotate", help_heading = "Log")]
    keep: Option<usize>,

    #[command(flatten)]
    pub(super) command: CommandArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Sample {
    /// The registers that --regs chooses
    Regs,
    /// The call stack, for blame, lint, crash and stats --by site
    Stack,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
    }
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "use a port, or an address and a port such as 127.0.0.1:10809".into())
}

impl Arguments {
    /// The folder that is to be recorded, if it is no image.
    pub(super) fn folder(&self) -> Result<Option<PathBuf>> {
        let path = self.image.all().swap_remove(0).1;
        let has_slash =
            path.to_string_lossy().ends_with('/') && !path.to_string_lossy().contains("://");
        match !self.image.are_named() && (path.is_dir() || has_slash || self.fuse) {
            true => Ok(Some(path)),
            false if self.fuse => {
                Err(Error::invalid("--fuse is for a folder; an image takes --mount DIR"))
            }
            false if self.watch_sync.is_some() && self.mount.is_none() => {
                Err(Error::invalid("--watch-sync needs --mount, or a folder"))
            }
            false => Ok(None),
        }
    }

    pub(super) fn folder_logger(&self) -> Result<LoggerBuilder> {
        crate::folder::refuse_flags(&[
            ("--size", self.size.is_some()),
            ("--read-only", self.read_only),
            ("--save-base", !self.save_base.is_empty()),
            ("--socket", self.socket.is_some()),
            ("--listen", self.listen.is_some()),
            ("--mount", self.mount.is_some()),
            ("--pid", self.pid.is_some()),
            ("--sample regs", self.sample.contains(&Sample::Regs) || self.regs.is_some()),
            ("--drop-when-full", self.drop_when_full),
        ])?;
        Ok(self.any_logger()?.compression(self.compression.unwrap_or(Compression::Lz4)))
    }

    pub(super) fn faults(&self) -> Result<Faults> {
        Faults::new(&self.fail, self.fail_path.as_deref())
    }

    pub(super) fn samples_stacks(&self) -> bool {
        self.sample.contains(&Sample::Stack)
    }

    /// The disks, whose names must do for an export, a folder and a placeholder.
    pub(super) fn images(&self) -> Result<Vec<NamedPath>> {
        let images = self.image.all();
        for (place, (name, _)) in images.iter().enumerate() {
            let is_plain = |letter: char| letter.is_alphanumeric() || "_-.,".contains(letter);
            if !name.chars().all(is_plain) || name.starts_with('.') || name.len() > 255 {
                return Err(Error::invalid(format_args!(
                    "{name:?} cannot name a disk; use up to 255 letters, digits, hyphens, underscores, commas and dots, with no dot first"
                )));
            }
            if images[..place].iter().any(|other| other.0 == *name) {
                return Err(Error::invalid(format_args!("two images have the name {name:?}")));
            }
        }
        Ok(images)
    }

    /// Where to save each disk's base, if anywhere.
    pub(super) fn bases(&self, names: &[String]) -> Result<Vec<Option<PathBuf>>> {
        let named = |base: &PathBuf| match split_name(base) {
            Ok(named) if names.contains(&named.0) => Ok(named),
            named if names.len() > 1 => named,
            _ => Ok((String::new(), base.clone())),
        };
        let given = self.save_base.iter().map(named).collect::<Result<Vec<_>>>();
        given
            .and_then(|given| iolog::state::match_devices(names, given))
            .map_err(|error| Error::invalid(error).at("--save-base"))
    }

    /// Whether the log has the data of writes, but not for good.
    pub(super) fn lets_go_of_data(&self) -> bool {
        self.writes == Payload::Data && (self.mode == Mode::Ring || self.keep.is_some())
    }

    pub(super) fn is_traced(&self) -> bool {
        self.trace || self.pid.is_some()
    }

    pub(super) fn front_end(&self) -> FrontEnd {
        if self.is_traced() {
            let usual = self.sample.contains(&Sample::Regs).then_some(RegisterMask::GENERAL);
            let mut paths = self.image.all().into_iter().map(|image| image.1);
            let first = TracerOptions::new(paths.next().unwrap_or_default());
            let options = paths
                .fold(first, TracerOptions::and_image)
                .attach(self.pid)
                .stacks(self.samples_stacks())
                .registers(self.regs.or(usual).unwrap_or_default());
            return FrontEnd::Tracer(options);
        }
        match (self.socket.clone(), self.listen, self.mount.clone()) {
            (Some(path), ..) => FrontEnd::Socket(path),
            (_, Some(address), _) => FrontEnd::Listen { address, allow_remote: self.allow_remote },
            (.., Some(folder)) => {
                let watches_syncs =
                    if self.command.is_given() { self.watch_sync } else { Some(false) };
                FrontEnd::Mount { folder, punch_is_discard: self.punch_as_discard, watches_syncs }
            }
            _ => FrontEnd::PrivateSocket,
        }
    }

    pub(super) fn logger(&self) -> Result<LoggerBuilder> {
        Ok(self
            .any_logger()?
            .metadata(super::IMAGE_KEY, self.image.all()[0].1.display().to_string()))
    }

    fn any_logger(&self) -> Result<LoggerBuilder> {
        if self.ring_size.is_some() && self.mode != Mode::Ring {
            return Err(Error::invalid("--ring-size needs --mode ring"));
        }
        let mut builder = Logger::builder()
            .mode(self.mode)
            .read_payload(self.reads)
            .write_payload(self.writes)
            .compression(self.compression.unwrap_or_default())
            .when_full(if self.drop_when_full { WhenFull::Drop } else { WhenFull::Wait })
            .save_on_failure(true)
            .overwrite(self.force);
        if let Some(ring_bytes) = self.ring_size {
            builder = builder.buffer_bytes(ring_bytes.try_into().unwrap_or(usize::MAX));
        }
        if let Some(segment_bytes) = self.rotate {
            builder = builder.rotate(segment_bytes, self.keep.unwrap_or(usize::MAX));
        }
        Ok(builder)
    }
}
