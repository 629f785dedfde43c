//! Seeded recordings of a simulated disk that does all that a real one may.
//!
//! A request takes effect at any moment while it is open. A failed one may take effect in part, an
//! unfinished one may or may not, and a discard may be ignored. Reads hold what this disk returned.

use iolog::{
    Body, Complete, Compression, Content, Errno, Event, Extent, Flags, Header, Op, OpKind, Payload,
    Sink, Start, Writer,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

/// What kind of history to make.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The disk's size at the start. Small, so that requests overlap often.
    pub size_bytes: u64,
    /// What offsets, lengths and sizes are multiples of.
    pub unit_bytes: u64,
    /// How many requests.
    pub requests: u64,
    /// Whether the disk is resized.
    pub resizes: bool,
}

/// A log, and what replaying it must give.
pub struct History {
    /// The log, in the native format.
    pub log: Vec<u8>,
    /// The result of applying, in start order, all but the requests that failed.
    pub image: Vec<u8>,
    /// What the simulated disk held at the end, which races and failures make different.
    pub recorded_image: Vec<u8>,
    /// How many requests failed.
    pub failed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Done,
    Short,
    Failed,
    Unfinished,
}

struct Request {
    id: u64,
    kind: OpKind,
    extents: Vec<Extent>,
    /// What it really moves.
    moved: Vec<Extent>,
    fate: Fate,
    data: Vec<u8>,
    has_run: bool,
}

impl Request {
    fn apply(&mut self, image: &mut Vec<u8>) {
        for extent in &self.moved {
            let bytes = extent.within(Extent::ALL);
            match self.kind {
                OpKind::Read => self.data = image[bytes].to_vec(),
                OpKind::Write => image[bytes.clone()].copy_from_slice(&self.data[..bytes.len()]),
                OpKind::Discard | OpKind::WriteZeroes => image[bytes].fill(0),
                OpKind::Resize => image.resize(bytes.end, 0),
                OpKind::Flush => {}
            }
        }
    }
}

struct Simulation {
    rng: Xoshiro256PlusPlus,
    shape: Shape,
    header: Header,
    writer: Writer<Vec<u8>>,
    time_ns: u64,
    open: Vec<Request>,
    history: History,
}

impl History {
    /// The same seed and shape always give the same history.
    pub fn new(seed: u64, shape: Shape) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut header = Header::default();
        header.disk_size_bytes = Some(shape.size_bytes);
        header.write_payload = Payload::Data;
        header.metadata.push(("iolog.generate.seed".into(), seed.to_string()));
        header.read_payload = if rng.random() { Payload::Data } else { Payload::Digest };
        header.compression = if rng.random() { Compression::Lz4 } else { Compression::None };
        let blank = vec![0; shape.size_bytes as usize];
        let history =
            Self { log: Vec::new(), image: blank.clone(), recorded_image: blank, failed: 0 };
        let (writer, depth) = (Writer::new(Vec::new(), &header).unwrap(), rng.random_range(1..12));
        let mut disk =
            Simulation { rng, shape, header, writer, time_ns: 0, open: Vec::new(), history };
        for id in 0..shape.requests {
            // A resize runs alone, or other requests could end up past the end.
            let is_resize = shape.resizes && disk.rng.random_ratio(1, 40);
            while !disk.open.is_empty()
                && (is_resize || disk.open.len() >= depth || disk.rng.random_ratio(1, 2))
            {
                disk.step();
            }
            disk.start(id, is_resize);
            while is_resize && !disk.open.is_empty() {
                disk.step();
            }
        }
        while !disk.open.is_empty() {
            disk.step();
        }
        disk.writer.finish().unwrap();
        Self { log: disk.writer.into_inner(), ..disk.history }
    }
}

impl Simulation {
    fn log(&mut self, body: Body<'_>) {
        self.time_ns += self.rng.random_range(0..3000);
        self.writer.write_event(&Event::new(Some(self.time_ns), body)).unwrap();
    }

    fn extent(&mut self) -> Extent {
        let (unit, size) = (self.shape.unit_bytes, self.history.image.len() as u64);
        let offset = self.rng.random_range(0..size / unit) * unit;
        let most = if self.rng.random_ratio(1, 20) { size / 2 } else { 12_000 };
        Extent::new(offset, self.rng.random_range(0..=most.min(size - offset) / unit) * unit)
    }

    fn start(&mut self, id: u64, is_resize: bool) {
        use OpKind::{Discard, Flush, Read, Resize, Write, WriteZeroes};
        let kinds = [
            Read,
            Read,
            Read,
            Read,
            Write,
            Write,
            Write,
            Write,
            Write,
            Flush,
            Discard,
            WriteZeroes,
        ];
        let kind = if is_resize { Resize } else { kinds[self.rng.random_range(0..kinds.len())] };
        let (unit, units) = (self.shape.unit_bytes, self.shape.size_bytes / self.shape.unit_bytes);
        let extents = match kind {
            Flush => Vec::new(),
            Resize => vec![Extent::new(0, self.rng.random_range(units / 2..units * 2) * unit)],
            Discard => (0..self.rng.random_range(0..4)).map(|_| self.extent()).collect(),
            _ => vec![self.extent()],
        };
        let fate = match self.rng.random_range(0..60) {
            0..4 => Fate::Failed,
            4..7 if matches!(kind, Read | Write) => Fate::Short,
            7 if !is_resize => Fate::Unfinished,
            _ => Fate::Done,
        };
        let mut moved = extents.clone();
        if fate == Fate::Short || (fate == Fate::Failed && kind != Resize) {
            moved.iter_mut().for_each(|part| {
                part.length_bytes = self.rng.random_range(0..=part.length_bytes / unit) * unit
            });
        }
        let mut data = vec![0; if kind == Write { extents[0].length_bytes as usize } else { 0 }];
        if self.rng.random_ratio(9, 10) {
            self.rng.fill_bytes(&mut data);
        }
        let op = match kind {
            Read => Op::Read(extents[0]),
            Write => Op::Write(extents[0]),
            Flush => Op::Flush,
            Discard => Op::Discard(&extents),
            WriteZeroes => Op::WriteZeroes { extent: extents[0], may_unmap: self.rng.random() },
            Resize => Op::Resize { size_bytes: extents[0].length_bytes },
        };
        let flags = if self.rng.random_ratio(1, 8) { Flags::NONE } else { Flags::ASYNC };
        let flags =
            flags.with_fua(self.rng.random_ratio(1, 30)).with_queue(self.rng.random_range(0..3));
        let content = if kind == Write { Content::Data(&data) } else { Content::None };
        self.log(Body::Start(Start::new(id, op, flags, content)));

        let is_ignored = match (fate, kind) {
            (Fate::Failed, Resize) => true,
            (Fate::Unfinished, _) | (_, Discard) => self.rng.random(),
            _ => false,
        };
        let mut request = Request { id, kind, extents, moved, fate, data, has_run: is_ignored };
        if fate == Fate::Failed {
            self.history.failed += 1;
        } else {
            request.apply(&mut self.history.image);
        }
        self.open.push(request);
    }

    /// Lets one open request take effect, or complete if it has.
    fn step(&mut self) {
        let index = self.rng.random_range(0..self.open.len());
        if !std::mem::replace(&mut self.open[index].has_run, true) {
            return self.open[index].apply(&mut self.history.recorded_image);
        }
        let request = self.open.swap_remove(index);
        let mut complete = Complete::new(
            request.id,
            if request.fate == Fate::Failed { Err(Errno::EIO) } else { Ok(()) },
        );
        complete.transferred_bytes =
            (request.fate == Fate::Short).then(|| request.moved[0].length_bytes);
        let digests: Vec<_>;
        if request.kind == OpKind::Read && request.fate != Fate::Failed {
            digests = self
                .header
                .digest_block
                .digests(request.extents[0].offset_bytes, &request.data)
                .collect();
            complete.content = match self.header.read_payload {
                Payload::Digest => Content::Digests(&digests),
                _ => Content::Data(&request.data),
            };
        }
        if request.fate != Fate::Unfinished {
            self.log(Body::Complete(complete));
        }
    }
}
