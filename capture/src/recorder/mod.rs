//! A whole recording: a front end, a command to run, marks from outside, and an orderly end.

mod image;
mod marks;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, mpsc};

use iolog::{Disk, Error, Exit, ExitStatus, Logged, Logger, Result};
use marks::MarkListener;
pub use marks::send_mark;

#[cfg(feature = "fuse")]
use crate::fuse::Mount;
use crate::nbd::Offer;
use crate::supervision::watch::Watch;
use crate::supervision::{Audit, Launch, Notice, Notify, Order, doubt, warn};
#[cfg(feature = "fuse")]
use crate::tracer::SyncWatch;
use crate::tracer::{Tracer, TracerOptions};
use crate::{Hint, NbdServer, Origins};

/// Leaves room for a socket's name within the kernel's limit on its path.
const LONGEST_FOLDER_BYTES: usize = 70;

/// How programs reach the disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FrontEnd {
    /// NBD on a Unix socket in a private folder.
    PrivateSocket,
    /// NBD on this Unix socket.
    Socket(PathBuf),
    /// NBD over TCP.
    Listen {
        /// Where to listen.
        address: SocketAddr,
        /// Whether that may be other than loopback, although there is no authentication.
        allow_remote: bool,
    },
    /// A file in a FUSE mount.
    #[cfg(feature = "fuse")]
    Mount {
        /// Where to mount.
        folder: PathBuf,
        /// Whether a hole punch is a discard. Only for a disk whose discards zero.
        punch_is_discard: bool,
        /// Whether the command's `sync` and `syncfs` must be logged, at the cost of what set-user-ID
        /// programs can do. `None` logs them if that costs nothing.
        watches_syncs: Option<bool>,
    },
    /// The image's own path, with the program under ptrace. The disk that the recorder is given
    /// is not used, and it cannot be made read-only. No other thread may wait for the traced
    /// processes, or for just any child.
    Tracer(TracerOptions),
}

/// Records a program through NBD, FUSE or the tracer. Only the [`FrontEnd`] differs.
///
/// It is made first, so that a wrong address is found before any log is made or replaced.
/// `docs/library.md` has an example.
pub struct Recorder {
    way: Way,
    marks: MarkListener,
    offer: Offer,
    punch_is_discard: bool,
    /// Those that came before there was a log.
    doubts: Vec<&'static str>,
    audit: Option<Audit>,
    notify: Notify,
    orders: (mpsc::Sender<Order>, mpsc::Receiver<Order>),
    _folder: tempfile::TempDir,
}

enum Way {
    Nbd(NbdServer),
    #[cfg(feature = "fuse")]
    Mount(crate::fuse::MountOptions, PathBuf, Option<SyncWatch>),
    Tracer(Tracer),
}

impl Recorder {
    /// Opens the front end's socket, and the one for marks at `control` or in a private folder.
    pub fn new(
        front_end: FrontEnd,
        control: Option<&Path>,
        notify: impl Fn(Notice<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let usual = std::env::temp_dir();
        let parent =
            if usual.as_os_str().len() <= LONGEST_FOLDER_BYTES { usual } else { "/tmp".into() };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("iolog-")
            .permissions(private)
            .tempdir_in(parent)
            .map_err(Error::in_temporary_folder)?;
        let punch_is_discard = match front_end {
            #[cfg(feature = "fuse")]
            FrontEnd::Mount { punch_is_discard, .. } => punch_is_discard,
            _ => false,
        };
        let way = match front_end {
            FrontEnd::PrivateSocket => Way::Nbd(NbdServer::unix(folder.path().join("disk.sock"))?),
            FrontEnd::Socket(path) => Way::Nbd(NbdServer::unix(path)?),
            FrontEnd::Listen { address, allow_remote } => {
                Way::Nbd(NbdServer::tcp(address, allow_remote)?)
            }
            #[cfg(feature = "fuse")]
            FrontEnd::Mount { folder, punch_is_discard, watches_syncs } => {
                crate::fuse::check_folder(&folder)?;
                let syncs = match watches_syncs {
                    Some(true) => Some(SyncWatch::new(true).map_err(|error| {
                        Error::from(error).at("cannot watch for sync and syncfs")
                    })?),
                    Some(false) => None,
                    None => SyncWatch::new(false).ok(),
                };
                Way::Mount(Mount::options().punch_is_discard(punch_is_discard), folder, syncs)
            }
            FrontEnd::Tracer(options) => Way::Tracer(Tracer::new(options)?),
        };
        let marks = MarkListener::new(control.unwrap_or(&folder.path().join("control.sock")))?;
        Ok(Self {
            way,
            marks,
            offer: Offer::default(),
            doubts: Vec::new(),
            audit: None,
            punch_is_discard,
            notify: Arc::new(notify),
            orders: mpsc::channel(),
            _folder: folder,
        })
    }

    /// Refuses every request that would change the disk.
    #[must_use]
    pub fn read_only(self, read_only: bool) -> Self {
        Self { offer: Offer { read_only, ..self.offer }, ..self }
    }

    /// Has `audit` look for what tracing has missed, once the image stands still.
    #[must_use]
    pub fn audit(self, audit: impl FnOnce() -> Result<Option<String>> + 'static) -> Self {
        Self { audit: Some(Box::new(audit)), ..self }
    }

    /// For giving it orders, as from a signal's handler thread.
    pub fn orders(&self) -> mpsc::Sender<Order> {
        self.orders.0.clone()
    }

    /// Serves and logs `disk` until the command ends, or without one until [`Order::Stop`]. Then
    /// it closes the log, and returns how the command ended.
    pub fn run(
        self,
        disk: Arc<dyn Disk>,
        logger: &Logger,
        launch: Launch<'_>,
    ) -> Result<Option<ExitStatus>> {
        let Self { way, marks, offer, doubts, audit, notify, orders, _folder, .. } = self;
        doubts.into_iter().for_each(|text| doubt(logger, &notify, text, None));
        let (disk, origins) =
            (Logged::new(disk, logger.clone()), Arc::new(Origins::new(logger.clone())));

        let mut watch = Watch::new(logger, &notify, &orders.1, marks.path());
        let is_traced = matches!(way, Way::Tracer(_));
        let outcome = beside(
            "iolog-marks",
            |ended| marks.serve(logger, ended),
            || match way {
                Way::Nbd(server) => {
                    // These are about clients, and what reached the disk is logged all the same.
                    let notify = Arc::clone(&notify);
                    let server = server
                        .offer(offer)
                        .origins(origins)
                        .on_warning(move |warning| warn(&notify, warning));
                    serve_nbd(&server, &disk, &mut watch, launch)
                }
                #[cfg(feature = "fuse")]
                Way::Mount(options, folder, syncs) => {
                    let (logger, notify) = (logger.clone(), Arc::clone(&notify));
                    let mount = options
                        .read_only(offer.read_only)
                        .origins(origins)
                        .on_warning(move |warning| doubt(&logger, &notify, warning, None))
                        .mount(Arc::new(disk), folder)?;
                    let on_sync = |tid, device| mount.sync(tid, device);
                    let spawn = |mut command: Command| match &syncs {
                        Some(syncs) => syncs.spawn(command),
                        None => command.spawn(),
                    };
                    let outcome = beside(
                        "iolog-syncs",
                        |ended| syncs.iter().for_each(|syncs| syncs.serve(&on_sync, ended)),
                        || watch.run(mount.path(), launch, spawn, || mount.is_mounted()),
                    );
                    mount.unmount().and(outcome)
                }
                Way::Tracer(_) if offer.read_only => {
                    Err(Error::invalid("a traced program cannot be kept from writing"))
                }
                Way::Tracer(tracer) => {
                    let command = watch.command(tracer.image(), launch);
                    tracer.run(logger, command, &mut watch, audit)
                }
            },
        );
        if let (Ok(&Some(exit)), false) = (outcome.as_ref(), is_traced) {
            // Only now, so that it follows every request that the command left in flight.
            logger.exit(exit);
        }
        if let Err(error) = &outcome {
            logger.doubt(&format!("the recording failed: {error}"));
            // Or it would read as the record of a program that changed nothing.
            if logger.requests() == 0 && !is_traced {
                logger.gap(None);
            }
        }
        let closed = logger.close();
        watch.tell_of_save();
        let exit = outcome?;
        closed.map(|()| exit.map(|exit| exit.status))
    }
}

/// Runs `serve` on a thread for as long as `work` runs. What it is given can be read once that ends.
fn beside<T>(
    name: &str,
    serve: impl FnOnce(&std::io::PipeReader) + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (ended, working) = std::io::pipe()?;
    std::thread::scope(|scope| {
        std::thread::Builder::new().name(name.into()).spawn_scoped(scope, || serve(&ended))?;
        let _closes_on_any_return = working;
        work()
    })
}

fn serve_nbd(
    server: &NbdServer,
    disk: &dyn Disk,
    watch: &mut Watch<'_>,
    launch: Launch<'_>,
) -> Result<Option<Exit>> {
    let exit = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("iolog-nbd".into());
        let serving = thread.spawn_scoped(scope, || server.serve(disk))?;
        let (uri, spawn) = (Path::new(server.uri()), |mut command: Command| command.spawn());
        let outcome = watch.run(uri, launch, spawn, || !serving.is_finished());
        server.handle().stop();
        let served = serving.join();
        served.unwrap_or_else(|_| Err(Error::invalid("the NBD server panicked"))).and(outcome)
    })?;
    if exit.is_some() && server.handle().clients_served() == 0 {
        let text = "the command never connected; the disk's address is an NBD URI";
        doubt(watch.logger, watch.notify, text, Some(Hint::GivePath));
    }
    Ok(exit)
}
