//! Turns errors and panics into an errno and a message.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use iolog::{Errno, Error, ErrorKind, Result};

/// Room for a path and its cause.
const MESSAGE_BYTES: usize = 4608;

// It has no destructor, so it still works in an `atexit` handler.
thread_local!(static MESSAGE: RefCell<[u8; MESSAGE_BYTES]> = const { RefCell::new([0; _]) });

/// The hint of an error whose errno does not follow from its kind.
struct Code(c_int);

#[cold]
pub(crate) fn failure(errno: c_int, message: impl Display) -> Error {
    Error::invalid(message).with_hint(Code(errno))
}

/// Runs the body of a call.
#[inline(always)]
pub(crate) fn answer(body: impl FnOnce() -> Result<c_int>) -> c_int {
    // SAFETY: It is this thread's, and lasts as long.
    let (errno, before) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let answer = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value,
        Ok(Err(error)) => report(error),
        Err(_) => report(failure(libc::ENOTRECOVERABLE, "iolog has a bug; see standard error")),
    };
    // SAFETY: As above. A backend is likely to return the errno of its own I/O after logging it.
    unsafe { *errno = before };
    answer
}

/// The same, for a call that gives 0 for success.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Result<()>) -> c_int {
    answer(|| body().map(|()| 0))
}

#[cold]
fn report(error: Error) -> c_int {
    let text = error.to_string().replace('\0', "\\0");
    let text = [&text.as_bytes()[..text.floor_char_boundary(MESSAGE_BYTES - 1)], &[0]].concat();
    MESSAGE.with_borrow_mut(|message| message[..text.len()].copy_from_slice(&text));
    -match (error.hint(), error.io_error(), error.kind()) {
        (Some(&Code(errno)), ..) => errno,
        (_, Some(cause), _) if cause.kind() == io::ErrorKind::AlreadyExists => libc::EEXIST,
        (_, Some(cause), _) => Errno::from(cause).get().cast_signed(),
        (.., ErrorKind::Io) => libc::EIO,
        (.., ErrorKind::Damaged) => libc::EBADMSG,
        (.., ErrorKind::Unsupported) => libc::ENOTSUP,
        (.., ErrorKind::Limit) => libc::E2BIG,
        _ => libc::EINVAL,
    }
}

/// Says why this thread's last failed call failed. It is never null.
///
/// The library owns the text, which lasts until this thread's next call fails. Any thread may call this.
#[unsafe(no_mangle)]
pub extern "C" fn iolog_error_message() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

#[cfg(test)]
#[test]
fn a_panic_becomes_an_error() {
    assert_eq!(call(|| panic!("as the test wants")), -libc::ENOTRECOVERABLE);
    assert!(MESSAGE.with_borrow(|message| message.starts_with(b"iolog has a bug")));
}
