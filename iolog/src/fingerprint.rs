//! A cheap summary of an image, for telling whether it is the one that a recording began with.

use std::fs::File;
use std::{fmt, io};

use crate::disk::is_zero;
use crate::{Disk, Extent, Flags, Header, digest, sparse};

pub(crate) const METADATA_KEY: &str = "iolog.base";

const BLOCK_BYTES: u64 = 4096;
const PIECE_BYTES: u64 = 1 << 20;
/// A disk with no more data than this is read whole.
const MAX_WHOLE_BYTES: u64 = 256 << 20;
/// Of any other, both ends are read, and samples spread between them.
const END_BYTES: u64 = 4 << 20;
const SAMPLES: u64 = 1024;
const SAMPLE_BYTES: u64 = 16 << 10;

/// A cheap summary of a disk's contents, whatever its format and wherever it has holes.
///
/// It covers every byte of a disk that holds up to 256 MiB of data, and 24 MiB of samples of any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    size_bytes: u64,
    /// Of every byte, and of samples. Each is 0 if all that it read was zeros.
    hashes: [Option<u64>; 2],
    /// The file that was only sampled, and when it had last been changed.
    file: Option<(String, String)>,
}

impl Fingerprint {
    /// Reads `disk`. Give `file` if that is where it lies: samples can miss a change, and the
    /// file's time then still shows it.
    pub fn of(disk: &dyn Disk, file: Option<&File>) -> io::Result<Self> {
        let size_bytes = disk.size_bytes();
        let whole = has_little_data(disk, size_bytes)?
            .then(|| hash(disk, size_bytes, false))
            .transpose()?;
        // Even beside the whole, since it may be compared with a device that shows no holes.
        let sampled =
            (size_bytes > MAX_WHOLE_BYTES).then(|| hash(disk, size_bytes, true)).transpose()?;
        Ok(Self {
            size_bytes,
            hashes: [whole, sampled],
            file: file.filter(|_| whole.is_none()).and_then(stamp),
        })
    }

    /// The one in a log's header, if it has one that this release can read.
    pub fn of_base(header: &Header) -> Option<Self> {
        let words: Vec<_> = header.metadata_value(METADATA_KEY)?.split(' ').collect();
        let ([size, whole, sampled], rest) = words.split_first_chunk()?;
        let hashes = [whole, sampled].map(|word| u64::from_str_radix(word, 16).ok());
        let file = rest
            .first_chunk()
            .map(|[identity, changed]| (identity.to_string(), changed.to_string()));
        Some(Self { size_bytes: size.parse().ok()?, hashes, file }).filter(|_| hashes != [None; 2])
    }

    /// Whether all that it covers was zeros.
    pub fn is_blank(&self) -> bool {
        self.hashes.iter().flatten().all(|&hash| hash == 0)
    }

    /// Whether `disk` seems to begin with the same bytes. It may be longer.
    pub fn matches(&self, disk: &dyn Disk, file: Option<&File>) -> io::Result<bool> {
        let stamps = self.file.clone().zip(file.and_then(stamp));
        let has_changed = stamps.is_some_and(|(then, now)| then.0 == now.0 && then.1 != now.1);
        let [whole, sampled] = self.hashes;
        let is_sampled =
            whole.is_none() || (sampled.is_some() && !has_little_data(disk, self.size_bytes)?);
        Ok(!has_changed
            && Some(hash(disk, self.size_bytes, is_sampled)?)
                == self.hashes[usize::from(is_sampled)])
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [whole, sampled] =
            self.hashes.map(|hash| hash.map_or("-".into(), |hash| format!("{hash:016x}")));
        write!(f, "{} {whole} {sampled}", self.size_bytes)?;
        self.file.iter().try_for_each(|(identity, changed)| write!(f, " {identity} {changed}"))
    }
}

fn has_little_data(disk: &dyn Disk, size_bytes: u64) -> io::Result<bool> {
    sparse::has_at_most(disk, Extent::new(0, size_bytes.min(disk.size_bytes())), MAX_WHOLE_BYTES)
}

/// Which regular file it is, and when it was last changed. A new file can get an old one's number,
/// but not its time of birth.
fn stamp(file: &File) -> Option<(String, String)> {
    let metadata = file.metadata().ok().filter(|metadata| metadata.is_file())?;
    let ns = |time: io::Result<std::time::SystemTime>| {
        Some(time.ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos())
    };
    Some((
        format!("{}:{}", crate::disk::file_number(&metadata), ns(metadata.created()).unwrap_or(0)),
        ns(metadata.modified())?.to_string(),
    ))
}

fn hash(disk: &dyn Disk, size_bytes: u64, is_sampled: bool) -> io::Result<u64> {
    let in_blocks = |offset_bytes: u64| offset_bytes - offset_bytes % BLOCK_BYTES;
    let mut extents = vec![Extent::new(0, size_bytes)];
    if is_sampled {
        extents = (1..SAMPLES)
            .map(|index| Extent::new(in_blocks(size_bytes / SAMPLES * index), SAMPLE_BYTES))
            .collect();
        extents.extend([
            Extent::new(0, END_BYTES),
            Extent::between(in_blocks(size_bytes.saturating_sub(END_BYTES)), size_bytes),
        ]);
    }
    let (mut hash, mut buffer) = (0u64, Vec::new());
    for extent in extents {
        let mut rest = Extent::between(
            extent.offset_bytes,
            extent.end_bytes().min(size_bytes).min(disk.size_bytes()),
        );
        while let Some(data) = disk.find_data(rest)? {
            let end_bytes = data
                .end_bytes()
                .checked_next_multiple_of(BLOCK_BYTES)
                .unwrap_or(u64::MAX)
                .min(rest.end_bytes());
            for piece in
                Extent::between(in_blocks(data.offset_bytes), end_bytes).blocks(PIECE_BYTES)
            {
                buffer.resize(piece.length_bytes as usize, 0);
                disk.read_at(piece.offset_bytes, &mut buffer, Flags::NONE)?;
                for block in
                    piece.blocks(BLOCK_BYTES).filter(|block| !is_zero(&buffer[block.within(piece)]))
                {
                    let words = [hash, block.offset_bytes, digest(&buffer[block.within(piece)])];
                    hash = digest(words.map(u64::to_le_bytes).as_flattened()) | 1;
                }
            }
            rest = Extent::between(end_bytes, rest.end_bytes());
        }
    }
    Ok(hash)
}
