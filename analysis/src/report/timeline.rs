//! The `timeline` of a report's JSON: a log over time, in a fixed number of bins that widen as the log goes on.

use iolog::{Body, Event, OpKind};
use serde::Serialize;

const MAX_BINS: usize = 192;
const ROWS: usize = 64;

/// The figures of reads, of writes, or of all other requests.
#[derive(Clone, Copy, Debug, Default, Serialize)]
struct Series {
    count: u64,
    bytes: f64,
    timed: u64,
    latency_sum_ns: f64,
    latency_max_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
struct Bin {
    series: [Series; 3],
    depth: u64,
    /// For reads and for changes, how many touched each row of the disk.
    heat: [Vec<u32>; 2],
}

impl Bin {
    fn new(depth: u64) -> Self {
        Self { series: Default::default(), depth, heat: [vec![0; ROWS], vec![0; ROWS]] }
    }

    fn absorb(&mut self, other: &Self) {
        for (ours, theirs) in self.series.iter_mut().zip(&other.series) {
            ours.count += theirs.count;
            ours.bytes += theirs.bytes;
            ours.timed += theirs.timed;
            ours.latency_sum_ns += theirs.latency_sum_ns;
            ours.latency_max_ns = ours.latency_max_ns.max(theirs.latency_max_ns);
        }
        self.depth = self.depth.max(other.depth);
        for (ours, theirs) in self.heat.iter_mut().flatten().zip(other.heat.iter().flatten()) {
            *ours = ours.saturating_add(*theirs);
        }
    }
}

/// Positions are times, or event numbers. Bins begin at multiples of their width.
#[derive(Debug, Serialize)]
pub(super) struct Timeline {
    /// Where the first bin begins, in widths.
    first_bin: u64,
    bin_width: u64,
    row_bytes: u64,
    bins: Vec<Bin>,
    #[serde(skip)]
    depth: u64,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { first_bin: 0, bin_width: 1, row_bytes: 512, bins: Vec::new(), depth: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bins.is_empty()
    }

    /// `depth` is the number of requests in flight after the event.
    pub(super) fn add(&mut self, position: u64, event: &Event<'_>, depth: u64) {
        let index = self.bin_at(position);
        self.bins[index].depth = self.bins[index].depth.max(depth);
        self.depth = depth;
        let series_of = |kind: OpKind| (kind as usize).min(2);
        match &event.body {
            Body::Start(start) => {
                let series = &mut self.bins[index].series[series_of(start.op.kind())];
                series.count += 1;
                series.bytes += start.op.length_bytes() as f64;
                for extent in start.op.extents().iter().filter(|extent| !extent.is_empty()) {
                    let last_byte = extent.end_bytes() - 1;
                    self.reach(last_byte);
                    let [low, high] =
                        [extent.offset_bytes, last_byte].map(|at| (at / self.row_bytes) as usize);
                    let rows = &mut self.bins[index].heat[usize::from(start.op.kind().is_change())];
                    rows[low..=high].iter_mut().for_each(|count| *count = count.saturating_add(1));
                }
            }
            Body::Complete(complete) => {
                if let (Some(start), Some(ns)) = (complete.start, event.duration_ns()) {
                    let series = &mut self.bins[index].series[series_of(start.op)];
                    series.timed += 1;
                    series.latency_sum_ns += ns as f64;
                    series.latency_max_ns = series.latency_max_ns.max(ns);
                }
            }
            _ => {}
        }
    }

    /// Times may go backwards, so the bins grow at either end.
    fn bin_at(&mut self, position: u64) -> usize {
        if self.bins.is_empty() {
            self.first_bin = position;
            self.bins.push(Bin::new(self.depth));
        }
        loop {
            let (bin, last) =
                (position / self.bin_width, self.first_bin + (self.bins.len() as u64 - 1));
            if bin.max(last) - bin.min(self.first_bin) < MAX_BINS as u64 {
                if bin < self.first_bin {
                    self.bins.splice(..0, (bin..self.first_bin).map(|_| Bin::new(0)));
                    self.first_bin = bin;
                }
                self.bins.extend((last..bin).map(|_| Bin::new(self.depth)));
                return (bin - self.first_bin) as usize;
            }
            self.widen();
        }
    }

    fn widen(&mut self) {
        for (index, bin) in (0..).zip(std::mem::take(&mut self.bins)) {
            match self.bins.last_mut() {
                Some(last) if (self.first_bin + index) % 2 == 1 => last.absorb(&bin),
                _ => self.bins.push(bin),
            }
        }
        (self.first_bin, self.bin_width) = (self.first_bin / 2, self.bin_width * 2);
    }

    fn reach(&mut self, offset_bytes: u64) {
        while offset_bytes / self.row_bytes >= ROWS as u64 {
            for rows in self.bins.iter_mut().flat_map(|bin| &mut bin.heat) {
                *rows = rows.chunks(2).map(|pair| pair[0].saturating_add(pair[1])).collect();
                rows.resize(ROWS, 0);
            }
            self.row_bytes *= 2;
        }
    }
}
