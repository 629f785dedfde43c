//! Checks what C passes. Each unsafe function needs a pointer that is null or as the header asks.

use std::ffi::{CStr, OsStr, c_char};
use std::io::IoSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::slice;

use iolog::{Buffer, Error, Result};
use libc::iovec;

#[inline(always)]
pub(crate) fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::invalid(format_args!("{name} is a null pointer")))
}

#[inline(always)]
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    let first = given(NonNull::new(first.cast_mut()), name)?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Error::invalid(format_args!("{name} cannot have {count} elements")));
    }
    // SAFETY: The caller's promise.
    Ok(unsafe { slice::from_raw_parts(first.as_ptr(), count) })
}

pub(crate) unsafe fn path<'a>(path: *const c_char) -> Result<&'a Path> {
    // SAFETY: The caller's promise.
    Ok(OsStr::from_bytes(unsafe { bytes(path, "path") }?).as_ref())
}

pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: The caller's promise.
    str::from_utf8(unsafe { bytes(text, name) }?).map_err(|error| Error::invalid(error).at(name))
}

unsafe fn bytes<'a>(text: *const c_char, name: &str) -> Result<&'a [u8]> {
    let text = given(NonNull::new(text.cast_mut()), name)?;
    // SAFETY: The caller's promise.
    Ok(unsafe { CStr::from_ptr(text.as_ptr()) }.to_bytes())
}

/// Gives C a new handle, or null if `make` fails.
pub(crate) unsafe fn hand_over<T>(
    out: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> Result<()> {
    let out = given(NonNull::new(out), "the place for the handle")?;
    // SAFETY: The caller's promise.
    let put = |handle| unsafe { out.write(handle) };
    put(std::ptr::null_mut());
    make().map(|handle| put(Box::into_raw(Box::new(handle))))
}

/// A struct of integers without padding, whose first field is its size as the caller knows it.
///
/// No struct has grown yet. When one does, callers with its earlier sizes must still be served.
pub(crate) struct Versioned<T> {
    address: NonNull<T>,
    size_bytes: usize,
}

/// Far more than any struct will have, so a larger size was never set.
const MAX_STRUCT_BYTES: usize = 4096;

impl<T: Copy> Versioned<T> {
    pub(crate) unsafe fn new(address: *const T, name: &str) -> Result<Self> {
        let address = given(NonNull::new(address.cast_mut()), name)?;
        // SAFETY: The caller's promise.
        let size_bytes = unsafe { address.cast().read() };
        if !(size_of::<T>()..=MAX_STRUCT_BYTES).contains(&size_bytes) {
            let message =
                format_args!("struct_size is {size_bytes}; set it to the struct's sizeof");
            return Err(Error::invalid(message).at(name));
        }
        Ok(Self { address, size_bytes })
    }

    /// Fails if a field of a later release is set, since that would be passed over.
    pub(crate) fn read(&self) -> Result<T> {
        // SAFETY: It has this many bytes.
        let all =
            unsafe { slice::from_raw_parts(self.address.as_ptr().cast::<u8>(), self.size_bytes) };
        if all[size_of::<T>()..].iter().any(|&byte| byte != 0) {
            let message = "an option is set that needs a later release of iolog";
            return Err(Error::new(iolog::ErrorKind::Unsupported, message));
        }
        // SAFETY: It is at least this large.
        Ok(unsafe { self.address.read() })
    }

    /// Keeps the size, and zeroes the fields of later releases.
    pub(crate) fn write(&self, value: T) {
        // SAFETY: It has this many bytes, which are at least a `T`'s.
        unsafe {
            self.address.cast::<u8>().write_bytes(0, self.size_bytes);
            self.address.write(value);
            self.address.cast().write(self.size_bytes);
        }
    }
}

/// A request's bytes, at the front of a scatter/gather list.
pub(crate) struct List<'a> {
    /// Those that hold its bytes. `None` if the logger keeps no such payload, and was given none.
    parts: Option<&'a [iovec]>,
    length_bytes: u64,
    /// Whether they hold no more, and none is null.
    is_exact: bool,
}

impl<'a> List<'a> {
    #[inline(always)]
    pub(crate) unsafe fn new(
        (first, count): (*const iovec, usize),
        length_bytes: u64,
        is_needed: bool,
    ) -> Result<Self> {
        if !is_needed && (count == 0 || first.is_null()) {
            return Ok(Self { parts: None, length_bytes, is_exact: false });
        }

        // SAFETY: The caller's promise.
        let all = unsafe { array(first, count, "iov") }?;
        let (mut held_bytes, mut used, mut has_null) = (0_u64, 0, false);
        while held_bytes < length_bytes {
            let Some(part) = all.get(used) else {
                return Err(Error::invalid(format_args!(
                    "the list holds {held_bytes} bytes, but the request has {length_bytes}"
                )));
            };
            if part.iov_base.is_null() {
                given((part.iov_len == 0 || !is_needed).then_some(()), "an iov_base")?;
                has_null = true;
            }
            (held_bytes, used) = (held_bytes.saturating_add(part.iov_len as u64), used + 1);
        }
        let is_exact = held_bytes == length_bytes && !has_null;
        Ok(Self { parts: is_needed.then(|| &all[..used]), length_bytes, is_exact })
    }

    #[inline(always)]
    pub(crate) fn lend<T>(&self, log: impl FnOnce(Buffer<'_>) -> T) -> T {
        // SAFETY: It is not null, and the caller of `new` promised that it has these bytes.
        let front = |part: &iovec, length: usize| unsafe {
            slice::from_raw_parts(part.iov_base.cast::<u8>(), length)
        };
        let gather = |mut data: &mut [u8]| {
            for part in self.parts.unwrap_or_default().iter().filter(|part| part.iov_len > 0) {
                let to = data.split_off_mut(..part.iov_len.min(data.len())).unwrap_or_default();
                to.copy_from_slice(front(part, to.len()));
            }
        };
        // The usual two have calls of their own, which the compiler strips down to what they need.
        let buffer = match self.parts {
            None => return log(Buffer::absent(self.length_bytes)),
            Some([only]) => return log(front(only, self.length_bytes as usize).into()),
            Some(parts) if self.is_exact => {
                // SAFETY: `IoSlice` promises to be laid out as an `iovec`, and none is null.
                Buffer::vectored(unsafe {
                    slice::from_raw_parts(parts.as_ptr().cast::<IoSlice<'_>>(), parts.len())
                })
            }
            Some(_) => Buffer::callback(self.length_bytes, &gather),
        };
        log(buffer)
    }
}
