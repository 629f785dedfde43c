//! Linux AIO: its control blocks, and its ring of completions.
//!
//! The ring lies in the program's memory, and QEMU takes completions from it without any call. So
//! we read it too, at every stop, from a place of our own. An entry stays until new submissions
//! bring the ring round, and we look before each of those.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use iolog::modules::Region;

use super::call::{Buffers, Call, Span, Transfer};
use super::call_logger::Open;
use super::claims::Claims;
use super::plan::AioKey;
use super::status;
use super::sys::{self, Tid};

const RING_MAGIC: u32 = 0xa10a_10a1;
/// Of the ring's head and of each entry.
const ENTRY_BYTES: u64 = 32;
const TAKEN_OFFSET_BYTES: u64 = 8;
/// Far more than a ring can hold.
const MAX_SUBMISSIONS: u64 = 1 << 17;
const SETTLE_TIME: Duration = Duration::from_millis(20);
const MAX_SETTLE_ROUNDS: usize = 50;

/// The control blocks that an `io_submit` lists, as far as they can be read.
pub(super) fn submissions(
    tid: Tid,
    list_address: u64,
    count: u64,
) -> impl Iterator<Item = (AioKey, Option<Call>)> {
    (0..count.min(MAX_SUBMISSIONS)).map_while(move |index| {
        let [address] = sys::read_words(tid, list_address.wrapping_add(8 * index))?;
        control_block(tid, address)
    })
}

pub(super) fn control_block(tid: Tid, block_address: u64) -> Option<(AioKey, Option<Call>)> {
    let [data, flags, what, address, count, offset_bytes] = sys::read_words(tid, block_address)?;
    let (fd, flags) = ((what >> 32) as i32, (flags >> 32) as i32);
    let transfer = |is_write, buffers| {
        Some(Call::Transfer(Transfer {
            fd,
            is_write,
            buffers,
            offset_bytes: Some(offset_bytes),
            flags,
        }))
    };
    let call = match what as u16 {
        opcode @ (0 | 1) => {
            transfer(opcode == 1, Buffers::One(Span { address, length_bytes: count }))
        }
        2 | 3 => Some(Call::Flush { fd }),
        opcode @ (7 | 8) => transfer(opcode == 8, Buffers::List { address, count }),
        _ => None,
    };
    Some(((block_address, data), call))
}

/// Places in a ring, whose address is its context's id.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Head {
    capacity: u32,
    /// The next entry that the program will take.
    taken: u32,
    /// The next that the kernel will fill.
    filled: u32,
}

impl Head {
    fn read(tid: Tid, context: u64) -> Option<Self> {
        let [sizes, places, magic] = sys::read_words(tid, context)?;
        let head = Self {
            capacity: (sizes >> 32) as u32,
            taken: places as u32,
            filled: (places >> 32) as u32,
        };
        (magic as u32 == RING_MAGIC && head.filled < head.capacity).then_some(head)
    }

    fn is_untaken(self, place: u32) -> bool {
        let from_taken = |place: u32| {
            (u64::from(place) + u64::from(self.capacity) - u64::from(self.taken % self.capacity))
                % u64::from(self.capacity)
        };
        from_taken(place) < from_taken(self.filled)
    }
}

pub(super) fn contexts(tid: Tid) -> impl Iterator<Item = u64> {
    let regions = Region::all(&status::folder(tid)).unwrap_or_default().into_iter();
    regions.filter(|region| region.path.starts_with("/[aio]")).map(|region| region.addresses.start)
}

/// Waits for what stopped threads had submitted. The kernel does not say how much that is, so this
/// waits until their rings are quiet.
pub(super) fn let_settle(threads: &BTreeMap<Tid, Tid>) {
    let one_each = BTreeMap::from_iter(threads.iter().map(|(&tid, &pid)| (pid, tid)));
    let rings = Vec::from_iter(
        one_each.into_values().flat_map(|tid| contexts(tid).map(move |context| (tid, context))),
    );
    let mut before = Vec::new();
    for _ in 0..MAX_SETTLE_ROUNDS {
        let now = Vec::from_iter(rings.iter().map(|&(tid, context)| Head::read(tid, context)));
        if now == before {
            break;
        }
        before = now;
        std::thread::sleep(SETTLE_TIME);
    }
}

/// Undoes the taking of the `count` entries that were copied to `address`, if they were the last to be
/// taken, and says whether it has. The threads that use the ring must stand still.
pub(super) fn put_back(tid: Tid, [context, address, count]: [u64; 3]) -> bool {
    let Some(head) = Head::read(tid, context).filter(|head| count < head.capacity.into()) else {
        return false;
    };
    let capacity = u64::from(head.capacity);
    let first = (u64::from(head.taken) + capacity - count) % capacity;
    let is_there = |index| {
        let place = (first + index) % capacity;
        let entry = sys::read_words::<4>(tid, context + ENTRY_BYTES * (1 + place));
        !head.is_untaken(place as u32)
            && entry.is_some()
            && entry == sys::read_words(tid, address + ENTRY_BYTES * index)
    };
    let memory = File::options().write(true).open(status::folder(tid).join("mem"));
    (0..count).all(is_there)
        && memory
            .and_then(|memory| {
                memory.write_all_at(&(first as u32).to_ne_bytes(), context + TAKEN_OFFSET_BYTES)
            })
            .is_ok()
}

/// An entry of a ring.
pub(super) struct Finished {
    pub(super) key: AioKey,
    pub(super) result: i64,
    place: u32,
}

pub(super) struct Ring {
    context: u64,
    /// A thread through which its memory can be read.
    pub(super) tid: Tid,
    /// The next entry for us.
    place: u32,
    pub(super) open: HashMap<AioKey, (Open, Claims)>,
    /// Threads in `io_getevents`, which cannot tell of what they took before we resume them.
    pub(super) waiters: Vec<Tid>,
    /// Whether it may hold requests from before we attached.
    pub(super) is_older: bool,
}

impl Ring {
    /// `None` if there is no such context.
    pub(super) fn new(tid: Tid, context: u64) -> Option<Self> {
        let place = Head::read(tid, context)?.filled;
        Some(Self {
            context,
            tid,
            place,
            open: HashMap::new(),
            waiters: Vec::new(),
            is_older: false,
        })
    }

    pub(super) fn take_new(&mut self) -> Vec<Finished> {
        let (mut finished, Some(head)) = (Vec::new(), Head::read(self.tid, self.context)) else {
            return Vec::new();
        };
        self.place %= head.capacity;
        while self.place != head.filled {
            let address = self.context + ENTRY_BYTES * (1 + u64::from(self.place));
            let Some([data, block_address, result]) = sys::read_words(self.tid, address) else {
                break;
            };
            finished.push(Finished {
                key: (block_address, data),
                result: result.cast_signed(),
                place: self.place,
            });
            self.place = (self.place + 1) % head.capacity;
        }
        finished
    }

    /// Whether the program has not yet heard of it.
    pub(super) fn is_unheard(&self, finished: &Finished) -> bool {
        !self.waiters.is_empty()
            || Head::read(self.tid, self.context)
                .is_some_and(|head| head.is_untaken(finished.place))
    }
}
