//! Matches completions with their starts.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};

use crate::{Result, limits};

/// Whatever a consumer wants to remember about each open request, by id.
#[derive(Clone, Debug)]
pub struct Pairing<T> {
    open: HashMap<u64, T, IdHasher>,
}

impl<T> Default for Pairing<T> {
    fn default() -> Self {
        Self { open: HashMap::with_hasher(IdHasher(RandomState::new().hash_one(0))) }
    }
}

impl<T> Pairing<T> {
    /// A table with no open request.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens a request. Returns the value of an open one with the same id, which can happen when
    /// a gap swallowed its completion.
    #[inline]
    pub fn start(&mut self, id: u64, value: T) -> Result<Option<T>> {
        limits::check_open(self.open.len() as u64 + 1)?;
        Ok(self.open.insert(id, value))
    }

    /// Closes a request, and returns its value if it was open.
    #[inline]
    pub fn complete(&mut self, id: u64) -> Option<T> {
        self.open.remove(&id)
    }

    /// The value of an open request.
    #[inline]
    pub fn get(&self, id: u64) -> Option<&T> {
        self.open.get(&id)
    }

    /// How many requests are open.
    pub fn len(&self) -> usize {
        self.open.len()
    }

    /// Whether none is open.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Closes every open request, in no particular order.
    pub fn drain(&mut self) -> impl Iterator<Item = (u64, T)> {
        self.open.drain()
    }
}

/// One folded multiplication: SipHash would cost more than decoding an event. The random seed
/// keeps a crafted log from making every id collide.
#[derive(Clone, Debug)]
struct IdHasher(u64);

impl BuildHasher for IdHasher {
    type Hasher = Self;

    #[inline]
    fn build_hasher(&self) -> Self {
        self.clone()
    }
}

impl Hasher for IdHasher {
    #[inline]
    fn write_u64(&mut self, id: u64) {
        let product = u128::from(self.0 ^ id) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
