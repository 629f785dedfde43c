//! The calls that make, steer and end a log.

use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use iolog::{Device, Error, Logger, Payload, Result};

use crate::arguments::{self, Versioned, given, hand_over};
use crate::error::{answer, call};
use crate::fork::{Owner, SharedFlag};
use crate::options::{iolog_header, iolog_options, known};

/// A log that is being written, or one of its disks.
#[derive(Clone)]
pub struct iolog_logger {
    pub(crate) logger: Logger,
    pub(crate) owner: Owner,
    pub(crate) keeps_writes: bool,
    pub(crate) keeps_reads: bool,
    /// The same for all disks of a log, and for no other log.
    pub(crate) log_id: u64,
    pub(crate) may_drop: bool,
    is_device: bool,
    refusals: Arc<Refusals>,
}

/// Whether requests of a log have been turned away, which its readers must hear.
struct Refusals {
    in_owner: AtomicBool,
    in_child: SharedFlag,
}

impl iolog_logger {
    #[inline(always)]
    pub(crate) fn usable(logger: Option<&Self>) -> Result<&Self> {
        given(logger, "logger").and_then(|logger| logger.owner.check().map(|()| logger))
    }

    /// The backend will likely carry out the request all the same.
    #[cold]
    pub(crate) fn note_refusal(&self, error: &Error) {
        if self.owner.check().is_err() {
            self.refusals.in_child.set(true);
        } else if self.logger.is_enabled() {
            self.logger.gap(None);
            self.doubt_once("a request", error);
        }
    }

    #[cold]
    pub(crate) fn doubt_once(&self, what: &str, error: &Error) {
        if !self.refusals.in_owner.swap(true, Relaxed) {
            self.logger.doubt(&format!("{what} was not logged: {error}"));
        }
    }

    fn commit(&self, closes: bool) -> Result<()> {
        if self.refusals.in_child.set(false) {
            self.logger.doubt("a forked process started requests, which are not in this log");
        }
        if closes { self.logger.close() } else { self.logger.commit() }
    }
}

/// A logger's totals, for all its disks.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct iolog_counters {
    struct_size: usize,
    /// Requests whose start is in the log.
    requests: u64,
    /// Of those, how many have not ended.
    open_requests: u64,
    /// Of those, how many were abandoned.
    abandoned_requests: u64,
    /// What its reads asked for.
    read_bytes: u64,
    /// What its writes asked for.
    written_bytes: u64,
    /// What has reached the log's files.
    log_bytes: u64,
    /// Events that were dropped for want of room.
    lost_events: u64,
}

/// Creates a log at path, which only its owner can read if it has payloads. options may be null.
/// Fails with -EEXIST if there is such a file. A ring's later saves take the next free names, and segments go on after those that are there.
///
/// You own *logger, which is null after a failure. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_create(
    path: *const c_char,
    options: *const iolog_options,
    logger: *mut *mut iolog_logger,
) -> c_int {
    let make = || {
        // SAFETY: The caller's promise.
        let (path, versioned) =
            unsafe { (arguments::path(path)?, Versioned::new(options, "options")) };
        let options =
            if options.is_null() { iolog_options::default() } else { versioned?.read()? };
        let refusals = Arc::new(Refusals { in_owner: false.into(), in_child: SharedFlag::new()? });
        let (owner, logger) = (Owner::this_process()?, options.builder()?.create(path)?);
        let header = logger.header();
        let [keeps_writes, keeps_reads] =
            [header.write_payload, header.read_payload].map(|payload| payload != Payload::None);
        static LOG_COUNT: AtomicU64 = AtomicU64::new(0);
        let (log_id, may_drop) = (LOG_COUNT.fetch_add(1, Relaxed), options.never_waits());
        Ok(iolog_logger {
            logger,
            owner,
            log_id,
            may_drop,
            keeps_writes,
            keeps_reads,
            is_device: false,
            refusals,
        })
    };
    // SAFETY: The caller's promise.
    call(|| unsafe { hand_over(logger, make) })
}

/// Adds a disk with a name in UTF-8, and a size if that is not 0. Start its requests on *device; every
/// other call works through any of the log's handles. Once a log has devices, each request needs one.
///
/// You own *device, and can destroy it before or after logger. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_add_device(
    logger: Option<&iolog_logger>,
    name: *const c_char,
    size_bytes: u64,
    device: *mut *mut iolog_logger,
) -> c_int {
    let make = || {
        let log = iolog_logger::usable(logger)?;
        // SAFETY: The caller's promise.
        let mut device = Device::new(0, unsafe { arguments::text(name, "name") }?);
        device.size_bytes = known(size_bytes);
        Ok(iolog_logger { logger: log.logger.add_device(device)?, is_device: true, ..log.clone() })
    };
    // SAFETY: The caller's promise.
    call(|| unsafe { hand_over(device, make) })
}

/// Frees a handle, which may be null. If it came from iolog_create(), this commits and closes the log, and
/// returns its first error. Open requests stay unfinished, and iolog_abandon() frees their entries.
///
/// It takes the handle even if it fails. No other thread may be using that handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_destroy(logger: *mut iolog_logger) -> c_int {
    call(|| {
        // SAFETY: The caller's promise.
        let Some(handle) = (unsafe { logger.as_ref() }) else { return Ok(()) };
        handle.owner.check()?;
        // SAFETY: It came from `hand_over`.
        let handle = unsafe { Box::from_raw(logger) };
        if handle.is_device { Ok(()) } else { handle.commit(true) }
    })
}

/// Writes what is buffered and syncs the file, or saves a ring. Returns the log's first error, such as -ENOSPC.
///
/// You still own logger. Any threads may call this at once.
#[unsafe(no_mangle)]
pub extern "C" fn iolog_commit(logger: Option<&iolog_logger>) -> c_int {
    call(|| iolog_logger::usable(logger)?.commit(false))
}

/// Gives this moment a name of up to 4096 bytes of UTF-8.
///
/// The name is copied. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_mark(logger: Option<&iolog_logger>, name: *const c_char) -> c_int {
    // SAFETY: The caller's promise.
    call(|| iolog_logger::usable(logger)?.logger.mark(unsafe { arguments::text(name, "name") }?))
}

/// Switches logging off or on for all disks. The pause is a gap. Go on starting and completing requests.
///
/// You still own logger. Any threads may call this at once, while I/O runs.
#[unsafe(no_mangle)]
pub extern "C" fn iolog_set_enabled(logger: Option<&iolog_logger>, is_enabled: bool) -> c_int {
    call(|| iolog_logger::usable(logger).map(|log| log.logger.set_enabled(is_enabled)))
}

/// Returns 1 if logging is on, and 0 if it is off.
///
/// You still own logger. Any threads may call this at once.
#[unsafe(no_mangle)]
pub extern "C" fn iolog_is_enabled(logger: Option<&iolog_logger>) -> c_int {
    answer(|| Ok(iolog_logger::usable(logger)?.logger.is_enabled().into()))
}

/// Tells the mode and the payloads that the log was created with.
///
/// It fills in your struct. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_get_logger_header(
    logger: Option<&iolog_logger>,
    header: *mut iolog_header,
) -> c_int {
    call(|| {
        let value = (&iolog_logger::usable(logger)?.logger.header()).into();
        // SAFETY: The caller's promise.
        unsafe { Versioned::new(header, "header") }.map(|header| header.write(value))
    })
}

/// Tells the totals so far. It takes a lock that logging can need, so ask a few times a second at most.
///
/// It fills in your struct. Any threads may call this at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn iolog_get_counters(
    logger: Option<&iolog_logger>,
    counters: *mut iolog_counters,
) -> c_int {
    call(|| {
        let now = iolog_logger::usable(logger)?.logger.counters();
        // SAFETY: The caller's promise.
        unsafe { Versioned::new(counters, "counters") }?.write(iolog_counters {
            struct_size: 0,
            requests: now.requests,
            open_requests: now.open_requests,
            abandoned_requests: now.abandoned_requests,
            read_bytes: now.read_bytes,
            written_bytes: now.written_bytes,
            log_bytes: now.log_bytes,
            lost_events: now.lost_events,
        });
        Ok(())
    })
}
