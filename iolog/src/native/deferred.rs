//! The data of writes, left in the log's file until it is wanted.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::frame::Section;
use super::section::Loaded;
use crate::disk::read_exact_at;
use crate::{Error, Result};

/// A frame's payloads, where they lie.
#[derive(Debug)]
pub(super) struct StoredSection {
    file: Arc<File>,
    offset_bytes: u64,
    section: Section,
    /// Whether it is not compressed and has passed its checksum, so that a part can be read alone.
    is_plain_and_sound: AtomicBool,
}

impl StoredSection {
    pub(super) fn new(file: &Arc<File>, offset_bytes: u64, section: Section) -> Arc<Self> {
        Arc::new(Self {
            file: Arc::clone(file),
            offset_bytes,
            section,
            is_plain_and_sound: false.into(),
        })
    }

    fn read(self: &Arc<Self>, at_bytes: usize, buffer: &mut [u8]) -> Result<()> {
        thread_local!(static LAST: RefCell<(Weak<StoredSection>, Loaded)> = RefCell::default());
        if at_bytes + buffer.len() > self.section.plain_bytes as usize {
            return Err(Error::damaged("they are fewer than its events use"));
        }
        if self.is_plain_and_sound.load(Relaxed) {
            return Ok(read_exact_at(&self.file, self.offset_bytes + at_bytes as u64, buffer)?);
        }
        LAST.with_borrow_mut(|(last, loaded)| {
            if !std::ptr::eq(last.as_ptr(), Arc::as_ptr(self)) {
                *last = Weak::new();
                if !loaded.load(&mut At(&self.file, self.offset_bytes), self.section)? {
                    return Err(Error::damaged("they are cut short"));
                }
                *last = Arc::downgrade(self);
                self.is_plain_and_sound
                    .store(self.section.stored_bytes == self.section.plain_bytes, Relaxed);
            }
            buffer.copy_from_slice(&loaded.bytes()[at_bytes..][..buffer.len()]);
            Ok(())
        })
    }
}

/// Reads on from an offset, and leaves the file's position alone.
struct At<'a>(&'a File, u64);

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_exact_at(self.0, self.1, buffer)?;
        self.1 += buffer.len() as u64;
        Ok(buffer.len())
    }
}

/// Stands for a write's data, which is read from its log and checked only on demand. It keeps that file open.
#[derive(Clone, Debug)]
pub struct DeferredData {
    /// `None` for zeros.
    pub(super) section: Option<Arc<StoredSection>>,
    pub(super) at_bytes: u32,
    pub(super) length_bytes: u32,
}

impl DeferredData {
    /// Whether it is all zeros.
    pub fn is_zeros(&self) -> bool {
        self.section.is_none()
    }

    /// How many bytes it has.
    pub fn length_bytes(&self) -> u64 {
        self.length_bytes.into()
    }

    /// Fills `buffer` with its bytes from this one on.
    pub fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        crate::Extent::new(offset_bytes, buffer.len() as u64).check_on_disk(self.length_bytes())?;
        let Some(stored) = &self.section else {
            buffer.fill(0);
            return Ok(());
        };
        let read = stored.read(self.at_bytes as usize + offset_bytes as usize, buffer);
        read.map_err(|error| {
            error.at(format_args!("the log's payloads at byte {}", stored.offset_bytes))
        })
    }
}

impl PartialEq for DeferredData {
    /// Whether both stand for the same place in a log.
    fn eq(&self, other: &Self) -> bool {
        let place = |data: &Self| {
            (data.section.as_ref().map(Arc::as_ptr), data.at_bytes, data.length_bytes)
        };
        place(self) == place(other)
    }
}
