//! Matches completions with their starts.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hasher, RandomState};

use crate::{Result, limits};

const SLOTS: usize = 64;

/// Whatever a consumer wants to remember about each open request, by id.
#[derive(Clone, Debug)]
pub struct Pairing<T> {
    /// The newest request for each remainder of the id. Ids mostly count up, so few need hashing.
    slots: Box<[Option<(u64, T)>; SLOTS]>,
    displaced: HashMap<u64, T, IdHasher>,
    /// No displaced request has a higher id.
    highest_displaced: u64,
    count: usize,
}

impl<T> Default for Pairing<T> {
    fn default() -> Self {
        Self {
            slots: Box::new([const { None }; SLOTS]),
            displaced: HashMap::with_hasher(IdHasher(RandomState::new().hash_one(0))),
            highest_displaced: 0,
            count: 0,
        }
    }
}

impl<T> Pairing<T> {
    /// A table with no open request.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens a request. Returns the value of an open one with the same id, which can happen when
    /// a gap swallowed its completion.
    #[inline(always)]
    pub fn start(&mut self, id: u64, value: T) -> Result<Option<T>> {
        limits::check_open(self.count as u64 + 1)?;
        let place = id as usize % SLOTS;
        let is_free = self.slots[place].is_none() && id > self.highest_displaced;
        let earlier = if is_free { None } else { self.make_room(id) };
        self.slots[place] = Some((id, value));
        self.count += 1;
        Ok(earlier)
    }

    /// Empties the slot for `id`, and closes a request that has that id.
    #[inline(never)]
    fn make_room(&mut self, id: u64) -> Option<T> {
        let earlier = self.complete(id);
        if let Some((other, value)) = self.slots[id as usize % SLOTS].take() {
            self.highest_displaced = self.highest_displaced.max(other);
            self.displaced.insert(other, value);
        }
        earlier
    }

    /// Closes a request, and returns its value if it was open.
    #[inline(always)]
    pub fn complete(&mut self, id: u64) -> Option<T> {
        let value = match self.slots[id as usize % SLOTS].take_if(|slot| slot.0 == id) {
            Some((_, value)) => value,
            None if id > self.highest_displaced => return None,
            None => self.displaced.remove(&id)?,
        };
        self.count -= 1;
        Some(value)
    }

    /// The value of an open request.
    #[inline]
    pub fn get(&self, id: u64) -> Option<&T> {
        match &self.slots[id as usize % SLOTS] {
            Some((found, value)) if *found == id => Some(value),
            _ => self.displaced.get(&id),
        }
    }

    /// How many requests are open.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether none is open.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Closes every open request, in no particular order.
    pub fn drain(&mut self) -> impl Iterator<Item = (u64, T)> {
        let Self { slots, displaced, .. } = std::mem::take(self);
        (slots as Box<[_]>).into_iter().flatten().chain(displaced)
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_plain_map() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let (mut pairing, mut map) = (Pairing::new(), BTreeMap::new());
        for spread in [3, 70, 1000] {
            for step in 0..20_000 {
                let id = step / 8 + rng.random_range(0..spread);
                match rng.random_range(0..3) {
                    0 => assert_eq!(pairing.start(id, step).unwrap(), map.insert(id, step)),
                    1 => assert_eq!(pairing.complete(id), map.remove(&id)),
                    _ => assert_eq!(pairing.get(id), map.get(&id)),
                }
                assert_eq!(pairing.len(), map.len());
            }
            assert_eq!(pairing.drain().collect::<BTreeMap<_, _>>(), std::mem::take(&mut map));
        }
    }
}
