//! What kind of workload to make up.

use std::str::FromStr;
use std::time::Duration;

use iolog::{Error, OpKind, Payload, Result, limits};

/// Where requests go.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Offsets {
    /// Each where the last ended, and from the beginning again at the end.
    Sequential,
    /// Anywhere alike.
    Uniform,
    /// Mostly to a few blocks, which are scattered over the disk.
    Zipf {
        /// The higher, the fewer.
        exponent: f64,
    },
}

impl FromStr for Offsets {
    type Err = Error;

    /// `sequential`, `uniform`, `zipf` (with the exponent 0.99) or `zipf:EXPONENT`.
    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("zipf:").map(str::parse)) {
            ("sequential", _) => Ok(Self::Sequential),
            ("uniform", _) => Ok(Self::Uniform),
            ("zipf", _) => Ok(Self::Zipf { exponent: 0.99 }),
            (_, Some(Ok(exponent))) => Ok(Self::Zipf { exponent }),
            _ => Err(Error::invalid(format_args!(
                "unknown offsets {text:?}: use sequential, uniform, zipf or zipf:1.2"
            ))),
        }
    }
}

/// What kind of workload to make up. The same recipe gives the same events in every release.
///
/// By default it is 1000 reads and writes of 4 KiB, uniform on 64 MiB, one at a time, with write
/// data and read digests.
#[derive(Clone, Debug)]
#[must_use]
pub struct Recipe {
    pub(super) seed: u64,
    pub(super) requests: u64,
    pub(super) size_bytes: u64,
    pub(super) mix: Vec<(OpKind, u32)>,
    pub(super) lengths: Vec<(u64, u32)>,
    pub(super) offsets: Offsets,
    pub(super) per_second: Option<f64>,
    pub(super) depth: usize,
    pub(super) latency: Duration,
    pub(super) read_payload: Payload,
    pub(super) write_payload: Payload,
}

impl Recipe {
    /// The default workload for this seed.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            requests: 1000,
            size_bytes: 64 << 20,
            mix: vec![(OpKind::Read, 1), (OpKind::Write, 1)],
            lengths: vec![(4096, 1)],
            offsets: Offsets::Uniform,
            per_second: None,
            depth: 1,
            latency: Duration::from_micros(100),
            read_payload: Payload::Digest,
            write_payload: Payload::Data,
        }
    }

    iolog::setters! {
        /// How many requests.
        requests: u64,
        /// The disk's size.
        size_bytes: u64,
        /// Where requests go.
        offsets: Offsets,
        /// How many arrive in a second, independently of each other. Without it, each starts as soon
        /// as the depth allows.
        per_second: Option<f64>,
        /// The most requests in flight, from 1 to 4096.
        depth: usize,
        /// The mean latency of the made-up device.
        latency: Duration,
        /// The operations, each with its weight. Resize is not among them.
        mix: &[(OpKind, u32)] => mix = mix.to_vec(),
        /// The lengths, each with its weight. Random offsets are multiples of the shortest.
        lengths_bytes: &[(u64, u32)] => lengths = lengths_bytes.to_vec(),
    }

    /// What reads and writes carry. The data [tells its writer](crate::fuzz::identify).
    pub fn payloads(self, read_payload: Payload, write_payload: Payload) -> Self {
        Self { read_payload, write_payload, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let max_bytes = self.size_bytes.min(limits::PAYLOAD_BYTES);
        let max_per_second = self.depth as f64 / self.latency.as_secs_f64();
        let fault = if self.mix.iter().all(|op| op.1 == 0)
            || self.lengths.iter().all(|length| length.1 == 0)
        {
            "at least one operation and one length must have a weight".to_owned()
        } else if self.mix.iter().any(|op| op.0 == OpKind::Resize) {
            "a generated log cannot resize".to_owned()
        } else if self.lengths.iter().any(|length| !(1..=max_bytes).contains(&length.0)) {
            format!("a length must be from 1 to {max_bytes} bytes, to fit the disk and a payload")
        } else if !(1..=4096).contains(&self.depth) {
            "the depth must be from 1 to 4096".to_owned()
        } else if self.per_second.is_some_and(|rate| !(rate.is_finite() && rate > 0.0)) {
            "the rate must be a positive number".to_owned()
        } else if self.per_second.is_some_and(|rate| rate > max_per_second) {
            format!(
                "this depth and latency allow only {max_per_second:.0} requests a second; raise the depth or lower the latency"
            )
        } else if matches!(self.offsets, Offsets::Zipf { exponent } if !(0.0..=10.0).contains(&exponent))
        {
            "the Zipf exponent must be from 0 to 10".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }

    pub(super) fn unit_bytes(&self) -> u64 {
        self.lengths.iter().map(|length| length.0).min().unwrap_or(1)
    }
}
