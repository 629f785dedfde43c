//! Reads what `imago` passes over in a qcow2 header, before it may write to the file.

use imago::{Storage, StorageExt};
use iolog::{Error, ErrorKind, Extent, Result};

const V2_HEADER_BYTES: usize = 72;
pub(super) const V3_HEADER_BYTES: u64 = 104;
const BACKING_FORMAT_EXTENSION: u64 = 0xe279_2aca;
const FEATURE_NAMES_EXTENSION: u64 = 0x6803_f857;
const FEATURE_NAME_BYTES: usize = 48;

/// The incompatible feature bits that stop us, and what to tell the user.
const REFUSED_FEATURES: [(u32, &str); 4] = [
    (0, "it was not closed cleanly; repair it with qemu-img check -r all"),
    (1, "it is marked as corrupt; repair it with qemu-img check -r all"),
    (3, "it uses zstd compression; serve it with qemu-nbd instead"),
    (4, "it uses extended L2 entries; serve it with qemu-nbd instead"),
];

/// Where the two top tables lie, and the sizes that go with them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) cluster_bytes: u64,
    pub(super) refcount_bits: u64,
    pub(super) l1: Extent,
    pub(super) refcounts: Extent,
}

impl Layout {
    /// The header's cluster size must have been checked.
    pub(super) fn of(header: &[u8]) -> Self {
        let cluster_bytes = 1 << number(header, 20, 4);
        Self {
            cluster_bytes,
            refcount_bits: if number(header, 4, 4) == 2 {
                16
            } else {
                1 << number(header, 96, 4).min(6)
            },
            l1: Extent::new(number(header, 40, 8), number(header, 36, 4) * 8),
            refcounts: Extent::new(number(header, 48, 8), number(header, 56, 4) * cluster_bytes),
        }
    }

    /// How much of the disk one L2 table maps.
    pub(super) fn l2_span_bytes(&self) -> u64 {
        self.cluster_bytes / 8 * self.cluster_bytes
    }
}

pub(super) struct Header {
    pub(super) l2_span_bytes: u64,
    pub(super) cluster_bytes: u64,
    pub(super) backing_format: Option<String>,
    /// Version 2 keeps no size for a snapshot, so QEMU cannot go back to one after a resize.
    pub(super) has_fixed_size: bool,
}

/// A big-endian number, in which bytes past the end count as absent.
fn number(bytes: &[u8], at: usize, length: usize) -> u64 {
    bytes.iter().skip(at).take(length).fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn unsupported(message: &str) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

impl Header {
    pub(super) fn read(file: &impl Storage, writable: bool) -> Result<Self> {
        let mut bytes = vec![0; 512];
        file.read(&mut bytes[..], 0)?;
        if !bytes.starts_with(b"QFI\xfb") {
            return Err(Error::invalid("it is not a qcow2 image"));
        }
        let (version, cluster_bits) = (number(&bytes, 4, 4), number(&bytes, 20, 4));
        if !matches!(version, 2 | 3) {
            return Err(unsupported(&format!("qcow version {version} is not supported")));
        }
        if !(9..=21).contains(&cluster_bits) {
            return Err(Error::damaged(format_args!("its cluster size is 2^{cluster_bits}")));
        }
        let cluster_bytes = 1 << cluster_bits;
        bytes.resize(cluster_bytes as usize, 0);
        file.read(&mut bytes[..], 0)?;
        if number(&bytes, 32, 4) != 0 {
            return Err(unsupported("it is encrypted; serve it with qemu-nbd instead"));
        }
        let layout = Layout::of(&bytes);
        check_tables(&layout, number(&bytes, 24, 8), file.size()?)?;
        let mut extensions_at = V2_HEADER_BYTES;
        if version == 3 {
            check_features(&bytes, writable)?;
            extensions_at = number(&bytes, 100, 4) as usize;
        }
        if writable {
            check_refcounts(file, &bytes)?;
        }
        let has_fixed_size = version == 2 && number(&bytes, 60, 4) != 0;
        let of_kind = |wanted| {
            let all = extensions(bytes.get(extensions_at..).unwrap_or_default());
            all.filter_map(move |(kind, data)| (kind == wanted).then_some(data))
        };
        // `imago` panics at a part of an entry.
        if of_kind(FEATURE_NAMES_EXTENSION).any(|table| table.len() % FEATURE_NAME_BYTES != 0) {
            return Err(Error::damaged("its table of feature names ends inside an entry"));
        }
        let backing_format = of_kind(BACKING_FORMAT_EXTENSION).next();
        let backing_format = backing_format.map(|name| String::from_utf8_lossy(name).into_owned());
        Ok(Self {
            l2_span_bytes: layout.l2_span_bytes(),
            cluster_bytes,
            backing_format,
            has_fixed_size,
        })
    }
}

/// A table that is missing would read as zeros, and so would the disk.
fn check_tables(layout: &Layout, disk_bytes: u64, file_bytes: u64) -> Result<()> {
    let Layout { l1, refcounts, .. } = *layout;
    if l1.length_bytes / 8 < disk_bytes.div_ceil(layout.l2_span_bytes()) {
        return Err(Error::damaged("its L1 table is too small for its size"));
    }
    let is_placed = |table: Extent| table.offset_bytes != 0 && table.fits(file_bytes);
    if refcounts.is_empty() || !is_placed(refcounts) || !(l1.is_empty() || is_placed(l1)) {
        return Err(Error::damaged("its tables are missing; it may have been cut short"));
    }
    Ok(())
}

/// If the first refcounts are lost, `imago` takes the header for free space, and can recurse for ever.
fn check_refcounts(file: &impl Storage, header: &[u8]) -> Result<()> {
    let mut bytes = [0; 8];
    file.read(&mut bytes[..], number(header, 48, 8))?;
    // The low bits of the table's entry are reserved.
    let block = Extent::new(u64::from_be_bytes(bytes) & !511, 8);
    if block.offset_bytes != 0 && block.fits(file.size()?) {
        file.read(&mut bytes[..], block.offset_bytes)?;
        if bytes != [0; 8] {
            return Ok(());
        }
    }
    Err(Error::damaged("its refcounts are damaged; repair it with qemu-img check -r all"))
}

fn check_features(header: &[u8], writable: bool) -> Result<()> {
    let incompatible = number(header, 72, 8);
    if let Some((_, why)) = REFUSED_FEATURES.iter().find(|(bit, _)| incompatible >> bit & 1 != 0) {
        return Err(unsupported(why));
    }
    // Opening it would clear these bits, and the user would lose what they stand for.
    if writable && number(header, 88, 8) != 0 {
        return Err(unsupported(
            "writing would spoil its dirty bitmaps or its raw data file; \
             serve it with qemu-nbd instead",
        ));
    }
    Ok(())
}

/// The kind and the data of each.
fn extensions(mut bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let (kind, length) = (number(bytes, 0, 4), number(bytes, 4, 4) as usize);
        let rest = bytes.get(8..).filter(|_| kind != 0)?;
        let data = rest.get(..length)?;
        bytes = rest.get(length.next_multiple_of(8)..).unwrap_or_default();
        Some((kind, data))
    })
}
