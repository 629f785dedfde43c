//! Keeps data out of memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, PoisonError};

use iolog::{Error, Result};

/// A temporary file without a name.
#[derive(Debug)]
pub struct Spool(Mutex<File>);

impl Spool {
    /// An empty one.
    pub fn new() -> Result<Self> {
        tempfile::tempfile().map(|file| Self(Mutex::new(file))).map_err(Error::in_temporary_folder)
    }

    /// Returns where it went.
    fn at(&self, place: SeekFrom, work: impl FnOnce(&mut File) -> io::Result<()>) -> Result<u64> {
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(place)
            .and_then(|at_bytes| work(&mut file).map(|()| at_bytes))
            .map_err(Error::in_temporary_folder)
    }

    /// Puts `data` at its end, and returns where that was.
    pub fn append(&self, data: &[u8]) -> Result<u64> {
        self.at(SeekFrom::End(0), |file| file.write_all(data))
    }

    /// Puts `data` at this offset.
    pub fn write_at(&self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        self.at(SeekFrom::Start(offset_bytes), |file| file.write_all(data)).map(drop)
    }

    /// Gives back what was put at this offset.
    pub fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        self.at(SeekFrom::Start(offset_bytes), |file| file.read_exact(buffer)).map(drop)
    }
}
