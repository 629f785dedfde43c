//! Makes up a workload from a seed, as a stream of events.

pub(crate) mod model;
mod recipe;

use iolog::{
    Body, Complete, Content, End, Event, Extent, Flags, Header, Op, OpKind, Payload, Result,
    Sequencer, Source, Start,
};
use iolog_support::StableRng;
pub use recipe::{Offsets, Recipe};

use crate::generate::model::Model;
use crate::request::pattern;

/// A prime above any number of blocks, so that multiplying by it shuffles them.
const SCATTER: u128 = 0x1_9e37_79b9_7f4a_7c8f;

#[derive(Clone, Copy, Debug)]
struct Request {
    id: u64,
    kind: OpKind,
    extent: Extent,
    /// When it arrives while it waits to start, and when it will complete once it has.
    time_ns: u64,
}

/// The events of a [`Recipe`]. Requests that conflict are never in flight together, so a replay can
/// judge every read of bytes that were not discarded.
///
/// Its memory does not follow the number of requests. With read payloads it follows the disk's size.
#[derive(Debug)]
pub struct Generator {
    recipe: Recipe,
    header: Header,
    sequencer: Sequencer,
    rng: StableRng,
    model: Model,
    next: Option<Request>,
    in_flight: Vec<Request>,
    drawn: u64,
    arrival_ns: f64,
    now_ns: u64,
    sequential_bytes: u64,
    extent: [Extent; 1],
    data: Vec<u8>,
    digests: Vec<u64>,
}

impl Recipe {
    /// The stream of its events.
    pub fn generate(self) -> Result<Generator> {
        self.validate().map(|()| Generator::new(self))
    }
}

impl Generator {
    fn new(recipe: Recipe) -> Self {
        let mut header = Header::default();
        (header.read_payload, header.write_payload) = (recipe.read_payload, recipe.write_payload);
        header.disk_size_bytes = Some(recipe.size_bytes);
        header.metadata.push(("iolog.generate.seed".into(), recipe.seed.to_string()));
        Self {
            sequencer: Sequencer::new(&header),
            header,
            rng: StableRng::new(recipe.seed),
            recipe,
            model: Model::default(),
            next: None,
            in_flight: Vec::new(),
            drawn: 0,
            arrival_ns: 0.0,
            now_ns: 0,
            sequential_bytes: 0,
            extent: Default::default(),
            data: Vec::new(),
            digests: Vec::new(),
        }
    }

    fn draw(&mut self) -> Request {
        let (recipe, kind) = (&self.recipe, self.rng.weighted(&self.recipe.mix));
        let mut extent = Extent::default();
        if kind != OpKind::Flush {
            let (length_bytes, unit_bytes) =
                (self.rng.weighted(&recipe.lengths), recipe.unit_bytes());
            let places = (recipe.size_bytes - length_bytes) / unit_bytes + 1;
            let offset_bytes = match recipe.offsets {
                Offsets::Sequential if self.sequential_bytes > recipe.size_bytes - length_bytes => {
                    0
                }
                Offsets::Sequential => self.sequential_bytes,
                Offsets::Uniform => self.rng.below(places) * unit_bytes,
                Offsets::Zipf { exponent } => {
                    let blocks = recipe.size_bytes / unit_bytes;
                    let block = u128::from(self.rng.zipf(blocks, exponent))
                        * (SCATTER % u128::from(blocks))
                        % u128::from(blocks);
                    (block as u64).min(places - 1) * unit_bytes
                }
            };
            extent = Extent::new(offset_bytes, length_bytes);
            self.sequential_bytes = extent.end_bytes();
        }
        let time_ns = self.arrival_ns as u64;
        self.arrival_ns += recipe.per_second.map_or(0.0, |rate| self.rng.exponential(1e9 / rate));
        self.drawn += 1;
        Request { id: self.drawn, kind, extent, time_ns }
    }

    /// The request to which the next event belongs, and whether that is its start.
    fn advance(&mut self) -> Option<(Request, bool)> {
        if self.next.is_none() && self.drawn < self.recipe.requests {
            self.next = Some(self.draw());
        }
        let earliest = (0..self.in_flight.len()).min_by_key(|&index| self.in_flight[index].time_ns);
        let can_start = |next: &mut Request| {
            let conflicts = |open: &Request| {
                (open.kind.is_change() || next.kind.is_change())
                    && open.extent.overlap(next.extent).is_some()
            };
            earliest.is_none_or(|index| next.time_ns < self.in_flight[index].time_ns)
                && self.in_flight.len() < self.recipe.depth
                && !self.in_flight.iter().any(conflicts)
        };
        let Some(request) = self.next.take_if(can_start) else {
            let request = self.in_flight.remove(earliest?);
            self.now_ns = self.now_ns.max(request.time_ns);
            return Some((request, false));
        };
        self.now_ns = self.now_ns.max(request.time_ns);
        // Half of it is fixed, as no device answers at once.
        let half_ns = self.recipe.latency.as_nanos() as f64 / 2.0;
        let time_ns = self.now_ns.saturating_add((half_ns + self.rng.exponential(half_ns)) as u64);
        self.in_flight.push(Request { time_ns, ..request });
        Some((request, true))
    }
}

impl Source for Generator {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let Some((Request { id, kind, extent, .. }, is_start)) = self.advance() else {
            return Ok(None);
        };
        self.extent = [extent];
        let op = match kind {
            OpKind::Read => Op::Read(extent),
            OpKind::Write => Op::Write(extent),
            OpKind::Discard => Op::Discard(&self.extent),
            OpKind::WriteZeroes => Op::WriteZeroes { extent, may_unmap: true },
            OpKind::Flush | OpKind::Resize => Op::Flush,
        };
        if is_start && self.header.read_payload != Payload::None {
            self.model.apply(id, &op);
        }
        let payload = match (kind, is_start) {
            (OpKind::Write, true) => self.header.write_payload,
            (OpKind::Read, false) => self.header.read_payload,
            _ => Payload::None,
        };
        if payload != Payload::None && is_start {
            self.data.resize(extent.length_bytes as usize, 0);
            pattern::fill(&mut self.data, id, extent.offset_bytes);
        } else if payload != Payload::None {
            self.model.read(extent, &mut self.data);
        }
        let content = match payload {
            Payload::Data => Content::Data(&self.data),
            Payload::Digest => {
                self.digests.clear();
                self.digests
                    .extend(self.header.digest_block.digests(extent.offset_bytes, &self.data));
                Content::Digests(&self.digests)
            }
            _ => Content::None,
        };
        let mut complete = Complete::new(id, Ok(()));
        complete.content = content;
        let body = if is_start {
            Body::Start(Start::new(id, op, Flags::ASYNC, content))
        } else {
            Body::Complete(complete)
        };
        let mut event = Event::new(Some(self.now_ns), body);
        self.sequencer.admit(&mut event)?;
        Ok(Some(event))
    }

    fn end(&self) -> Option<End> {
        (self.drawn == self.recipe.requests && self.next.is_none() && self.in_flight.is_empty())
            .then_some(End::Clean)
    }
}
