//! What a backend can be asked.

use std::fmt;
use std::str::FromStr;

use iolog::{Error, OpKind, Result};

const MAX_SIZE_BYTES: u64 = 1 << 62;
const MAX_UNIT_BYTES: u64 = 2 << 20;
const MAX_REQUESTS: usize = 1024;

/// What a backend can be asked. The same bytes are another workload under other settings.
///
/// As text, which `--fuzz-settings` takes: `size=1048576,align=512,ops=read+write+flush`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    size_bytes: u64,
    pub(super) alignment_bytes: u64,
    pub(super) cluster_bytes: u64,
    pub(super) most_requests: usize,
    pub(super) zero_lengths: bool,
    pub(super) reopens: bool,
    allowed: [bool; OpKind::ALL.len()],
}

impl Default for Settings {
    /// For a disk of 16 MiB.
    fn default() -> Self {
        Self::new(16 << 20)
    }
}

impl Settings {
    /// For a blank disk of this size that takes any alignment and every operation but resize, with
    /// clusters of 64 KiB and up to 64 requests. A size above 4 GiB finds offsets cut to 32 bits.
    pub fn new(size_bytes: u64) -> Self {
        Self {
            size_bytes: size_bytes.min(MAX_SIZE_BYTES),
            alignment_bytes: 1,
            cluster_bytes: 64 << 10,
            most_requests: 64,
            zero_lengths: false,
            reopens: false,
            allowed: OpKind::ALL.map(|kind| kind != OpKind::Resize),
        }
    }

    /// The size that the disk must have at first.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    iolog::setters! {
        /// What offsets, lengths and sizes are multiples of, from 1 byte to 2 MiB.
        alignment_bytes: u64 => alignment_bytes = alignment_bytes.clamp(1, MAX_UNIT_BYTES),
        /// The backend's unit of allocation, up to 2 MiB. Requests favour its edges.
        cluster_bytes: u64 => cluster_bytes = cluster_bytes.clamp(1, MAX_UNIT_BYTES),
        /// The most requests in a workload, up to 1024, before the reads that check the result.
        most_requests: usize => most_requests = most_requests.clamp(1, MAX_REQUESTS),
        /// Whether a request may have no bytes.
        zero_lengths: bool,
    }

    /// The operations to use. Reads are always among them. A resize goes up to twice the size.
    pub fn operations(self, kinds: &[OpKind]) -> Self {
        Self {
            allowed: OpKind::ALL.map(|kind| kind == OpKind::Read || kinds.contains(&kind)),
            ..self
        }
    }

    pub(super) fn reopens(self, reopens: bool) -> Self {
        Self { reopens, ..self }
    }

    pub(super) fn allows(&self, kind: OpKind) -> bool {
        self.allowed[kind as usize]
    }

    /// Rounds down to the alignment.
    #[inline]
    pub(super) fn align(&self, bytes: u64) -> u64 {
        if self.alignment_bytes == 1 { bytes } else { bytes - bytes % self.alignment_bytes }
    }
}

impl fmt::Display for Settings {
    /// Leaves out all that is as [`new`](Self::new) makes it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = |settings: &Self| {
            let ops: Vec<_> = OpKind::ALL
                .into_iter()
                .filter(|&kind| settings.allows(kind))
                .map(OpKind::name)
                .collect();
            [
                format!("align={}", settings.alignment_bytes),
                format!("cluster={}", settings.cluster_bytes),
                format!("requests={}", settings.most_requests),
                format!("zero_lengths={}", settings.zero_lengths),
                format!("reopen={}", settings.reopens),
                format!("ops={}", ops.join("+")),
            ]
        };
        write!(f, "size={}", self.size_bytes)?;
        let mut changed = values(self)
            .into_iter()
            .zip(values(&Self::default()))
            .filter(|(ours, usual)| ours != usual);
        changed.try_for_each(|(value, _)| write!(f, ",{value}"))
    }
}

impl FromStr for Settings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split(',').try_fold(Self::default(), |settings, part| {
            let (key, value) = part.split_once('=').unwrap_or((part, ""));
            let bad = |what: &str| {
                Error::invalid(format_args!("the fuzz setting {part:?} is not {what}"))
            };
            let number = |most: u64| {
                value
                    .parse()
                    .ok()
                    .filter(|number| (1..=most).contains(number))
                    .ok_or_else(|| bad(&format!("a number from 1 to {most}")))
            };
            let flag = || value.parse().map_err(|_| bad("true or false"));
            Ok(match key {
                "size" => Self { size_bytes: number(MAX_SIZE_BYTES)?, ..settings },
                "align" => settings.alignment_bytes(number(MAX_UNIT_BYTES)?),
                "cluster" => settings.cluster_bytes(number(MAX_UNIT_BYTES)?),
                "requests" => settings.most_requests(number(MAX_REQUESTS as u64)? as usize),
                "zero_lengths" => settings.zero_lengths(flag()?),
                "reopen" => settings.reopens(flag()?),
                "ops" => settings
                    .operations(&value.split('+').map(str::parse).collect::<Result<Vec<_>>>()?),
                _ => {
                    return Err(bad(
                        "one of size, align, cluster, requests, zero_lengths, reopen and ops",
                    ));
                }
            })
        })
    }
}
