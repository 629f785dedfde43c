//! `iolog record`

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{ArgGroup, Args, ValueEnum};
use iolog::{
    Compression, Error, ExitStatus, FileDisk, Logger, LoggerBuilder, Mode, Payload, RegisterMask,
    Result, WhenFull,
};
use iolog_capture::{FrontEnd, Notice, Recorder, TracerOptions};
use iolog_formats::{Image, OutputFile, Trace};
use iolog_replay::Baseline;

use crate::args::{ImageArgs, one_of};
use crate::template::CommandArgs;
use crate::units::parse_size;
use crate::{console, signals};

#[derive(Args)]
#[command(group = ArgGroup::new("front").args(["socket", "listen", "mount", "pid", "trace"]))]
#[command(group = ArgGroup::new("traced").args(["pid", "trace"]).conflicts_with("read_only"))]
#[command(group = ArgGroup::new("reach").args(["socket", "listen", "mount", "pid", "command"]).multiple(true).required(true))]
#[command(
    override_usage = "iolog record [OPTIONS] <IMAGE> -o <LOG> [--mount <DIR> | --trace] -- <COMMAND>...
       iolog record [OPTIONS] <IMAGE> -o <LOG> <--socket <PATH> | --listen <ADDR> | --mount <DIR> | --pid <PID>>"
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    image: ImageArgs,
    /// The log to write
    #[arg(short, long, value_name = "LOG")]
    output: PathBuf,
    /// Replace an existing log or saved base
    #[arg(long)]
    force: bool,

    /// Create the image with this size if it is missing
    #[arg(long, value_name = "BYTES", value_parser = parse_size, help_heading = "Image")]
    size: Option<u64>,
    /// Refuse every change
    #[arg(long, conflicts_with = "size", help_heading = "Image")]
    read_only: bool,
    /// First copy the image to this raw file, which a replay or a crash test can begin from
    #[arg(long, value_name = "FILE", help_heading = "Image")]
    save_base: Option<PathBuf>,

    /// Serve NBD on this Unix socket [default with a command: a private one]
    #[arg(long, value_name = "PATH", help_heading = "Front end")]
    socket: Option<PathBuf>,
    /// Serve NBD on this TCP address, or this port of 127.0.0.1
    #[arg(long, value_name = "ADDR", value_parser = parse_address, help_heading = "Front end")]
    listen: Option<SocketAddr>,
    /// Accept that anyone who can reach the --listen address can read and write the image
    #[arg(long, requires = "listen", help_heading = "Front end")]
    allow_remote: bool,
    /// Show the image as the file disk.raw in this folder, through FUSE
    #[arg(long, value_name = "DIR", help_heading = "Front end")]
    mount: Option<PathBuf>,
    /// Log hole punches as discards, which is what they are when a loop device sends them
    #[arg(long, requires = "mount", help_heading = "Front end")]
    punch_as_discard: bool,
    /// Log the command's sync and syncfs too; unless you are root, it then cannot use sudo [default: for root]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", requires_all = ["mount", "command"], help_heading = "Front end")]
    watch_sync: Option<bool>,
    /// Trace this running process and its descendants, until Ctrl-C lets them run on
    #[arg(long, conflicts_with = "command", help_heading = "Front end")]
    pid: Option<u32>,
    /// Trace the command, which uses the image's own path
    #[arg(long, requires = "command", help_heading = "Front end")]
    trace: bool,
    /// Listen here for `iolog mark --control PATH`
    #[arg(long, value_name = "PATH", help_heading = "Front end")]
    control: Option<PathBuf>,

    /// What to keep of reads
    #[arg(long, value_name = "LEVEL", value_parser = one_of::<Payload>(Payload::NAMES), default_value_t = Payload::Digest, help_heading = "Log")]
    reads: Payload,
    /// What to keep of writes
    #[arg(long, value_name = "LEVEL", value_parser = one_of::<Payload>(Payload::NAMES), default_value_t = Payload::Data, help_heading = "Log")]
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
    mode: Mode,
    /// How frames are stored
    #[arg(long, value_name = "METHOD", value_parser = one_of::<Compression>(Compression::NAMES), default_value_t = Compression::None, help_heading = "Log")]
    compression: Compression,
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
    command: CommandArgs,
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
    fn is_traced(&self) -> bool {
        self.trace || self.pid.is_some()
    }

    fn front_end(&self) -> FrontEnd {
        if self.is_traced() {
            let usual = self.sample.contains(&Sample::Regs).then_some(RegisterMask::GENERAL);
            let options = TracerOptions::new(&self.image.image)
                .attach(self.pid)
                .stacks(self.sample.contains(&Sample::Stack))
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

    fn logger(&self) -> Result<LoggerBuilder> {
        if self.ring_size.is_some() && self.mode != Mode::Ring {
            return Err(Error::invalid("--ring-size needs --mode ring"));
        }
        let mut builder = Logger::builder()
            .mode(self.mode)
            .read_payload(self.reads)
            .write_payload(self.writes)
            .compression(self.compression)
            .when_full(if self.drop_when_full { WhenFull::Drop } else { WhenFull::Wait })
            .save_on_failure(true)
            .overwrite(self.force)
            .metadata("iolog.image", self.image.image.display().to_string());
        if let Some(ring_bytes) = self.ring_size {
            builder = builder.buffer_bytes(ring_bytes.try_into().unwrap_or(usize::MAX));
        }
        if let Some(segment_bytes) = self.rotate {
            builder = builder.rotate(segment_bytes, self.keep.unwrap_or(usize::MAX));
        }
        Ok(builder)
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (log, image_name, has_command) =
        (&arguments.output, &arguments.image.image, arguments.command.is_given());
    // Whatever can be refused is, before anything is made or replaced.
    let builder = arguments.logger()?;
    arguments.command.check_program()?;
    let outputs = || [Some(log), arguments.save_base.as_ref()].into_iter().flatten();
    outputs().try_for_each(|output| OutputFile::check_name(output, arguments.force, image_name))?;
    let pid = arguments.pid;
    let notify = move |notice: Notice<'_>| tell(&notice, has_command, pid);
    let mut recorder = Recorder::new(arguments.front_end(), arguments.control.as_deref(), notify)?
        .read_only(arguments.read_only);

    let image =
        Arc::new(recorder.open_image(image_name, arguments.image.options(), arguments.size)?);
    // Again, since a new image may have taken one of the names.
    outputs().try_for_each(|output| OutputFile::check_name(output, arguments.force, image_name))?;
    if let Some(base) = &arguments.save_base {
        image.save_raw(base, arguments.force)?;
        OutputFile::check_name(log, arguments.force, base)?;
    }
    let in_image = |error: Error| error.at(image_name.display());
    let builder = recorder.describe(builder, &image).map_err(in_image)?;
    // Neither a ring nor a pipe can be read back whole.
    if arguments.is_traced() && arguments.mode != Mode::Ring && (log.is_file() || !log.exists()) {
        let (baseline, log, image_name) =
            (Baseline::of(&*image).map_err(in_image)?, log.clone(), image_name.clone());
        recorder = recorder.audit(move || {
            // Opened anew, to learn its size. If it has gone, the tracer has said so.
            let Ok(image) = FileDisk::options().read_only(true).open(image_name) else {
                return Ok(None);
            };
            baseline.difference(|| Trace::open(&log), &image)
        });
    }
    let logger = builder.create(log)?;
    // Only now, since opening a named pipe can wait, and Ctrl-C must end that.
    signals::give_orders(recorder.orders(), has_command, arguments.is_traced())?;

    let launch = |disk: &Path| arguments.command.for_path(disk);
    let ended = recorder.run(image.clone(), &logger, has_command.then_some(&launch));
    let closed = Arc::into_inner(image).map_or(Ok(()), Image::close);

    let ended = ended.and_then(|ended| closed.map(|()| ended))?;
    console::tell(
        "done",
        format_args!("recorded {} requests in {}", logger.requests(), log.display()),
    );
    Ok(match ended {
        Some(ExitStatus::Code(code)) => ExitCode::from(code as u8),
        Some(ExitStatus::Signal(signal)) => ExitCode::from(128 + signal as u8),
        _ => ExitCode::SUCCESS,
    })
}

fn tell(notice: &Notice<'_>, has_command: bool, pid: Option<u32>) {
    match notice {
        Notice::Ready(address) if !has_command => {
            // It is the result that a script waits for. If nobody reads it, the disk is served all the same.
            let _ = writeln!(std::io::stdout(), "{}", address.display());
            let attached = pid.map(|pid| format!("attached to process {pid}; "));
            console::tell(
                "ready",
                format_args!("{}Ctrl-C closes the log", attached.unwrap_or_default()),
            );
        }
        Notice::Ended(exit) => console::tell("ended", exit),
        Notice::Detached => console::tell("detached", "the process runs on"),
        Notice::Saved(path) => console::tell("saved", path.display()),
        Notice::Warning(warning) => console::warn_all(std::slice::from_ref(warning)),
        Notice::LogFailed(error) => console::tell(
            "error",
            format_args!("{error}; the program runs on, but the log is incomplete"),
        ),
        _ => {}
    }
}
