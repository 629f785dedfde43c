//! Reads a stopped thread's call stack through its programs' unwind tables.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, NativeEndian, UnwindSection,
};
use iolog::modules::Region;
use iolog::{Frame, Mapping, limits};
use object::{Object, ObjectSection, ReadCache};

use super::arch::{self, Snapshot};
use super::call::Span;
use super::status;
use super::sys::{self, Tid};

/// The stack is copied in pieces of this size, as the walk reaches them.
const PIECE_BYTES: usize = 4096;
const MAX_TABLES_KEPT: usize = 512;

type Tables = ExplicitModuleSectionInfo<Arc<[u8]>>;
/// The code that a module's tables describe, in order of address.
type Described = Arc<[Range<u64>]>;

/// The tables of one process's mappings.
#[derive(Default)]
pub(super) struct Layout {
    tables: arch::Unwinder<Arc<[u8]>>,
    /// By build id.
    described: HashMap<String, Described>,
}

impl Layout {
    /// Elsewhere framehop would trust the frame pointer, and could leave callers out.
    fn describes(&self, frame: &Frame) -> bool {
        let ranges = frame.module.build_id.as_ref().and_then(|id| self.described.get(id));
        ranges.is_some_and(|ranges| {
            let after = ranges.partition_point(|range| range.start <= frame.address);
            ranges[..after].last().is_some_and(|range| range.contains(&frame.address))
        })
    }
}

#[derive(Default)]
pub(super) struct Unwinder {
    /// By build id, so that processes share them.
    tables: HashMap<String, (Tables, Described)>,
    rules: arch::UnwindCache,
}

impl Unwinder {
    pub(super) fn layout(&mut self, tid: Tid, code: &[(&Region, Mapping)]) -> Layout {
        if self.tables.len() >= MAX_TABLES_KEPT {
            self.tables.clear();
        }
        let mut layout = Layout::default();
        for (region, mapping) in code {
            let Some(build_id) = mapping.module.build_id.clone() else { continue };
            let (tables, described) = self.tables.entry(build_id.clone()).or_insert_with(|| {
                let tables = region.open(&status::folder(tid)).and_then(|file| tables(&file));
                let tables = tables.unwrap_or_default();
                (tables.clone(), described(&tables))
            });
            layout.described.insert(build_id, Arc::clone(described));
            let (addresses, base) =
                (region.addresses.clone(), mapping.address.wrapping_sub(mapping.module_address));
            layout.tables.add_module(framehop::Module::new(
                String::new(),
                addresses,
                base,
                tables.clone(),
            ));
        }
        layout
    }

    /// It ends at code that lies in no file, such as a JIT's, or that has no tables.
    pub(super) fn stack(
        &mut self,
        tid: Tid,
        registers: &Snapshot,
        layout: &Layout,
        mappings: &[Mapping],
    ) -> Vec<Frame> {
        let (mut piece, mut piece_address, mut piece_bytes) = ([0; PIECE_BYTES], 0, 0);
        let mut read_word = |address: u64| {
            if address < piece_address
                || (address - piece_address).saturating_add(8) > piece_bytes as u64
            {
                // A little before, since a frame's saved registers are not read in order.
                piece_address = address.saturating_sub(64).max(address / 4096 * 4096);
                let span = Span { address: piece_address, length_bytes: PIECE_BYTES as u64 };
                piece_bytes = sys::read_memory(tid, &[span], &mut piece);
            }
            let rest = piece[..piece_bytes].get((address - piece_address) as usize..);
            rest.and_then(<[u8]>::first_chunk).map(|word| u64::from_ne_bytes(*word)).ok_or(())
        };
        let (next_address, registers) = registers.for_unwinding();
        let mut walk =
            layout.tables.iter_frames(next_address, registers, &mut self.rules, &mut read_word);
        // Each address lies just after its call, and the first just after the system call.
        let mut goes_on = true;
        let frames = std::iter::from_fn(|| {
            let address = goes_on.then(|| walk.next().ok()?)??.address().checked_sub(1)?;
            Frame::find(mappings, address).inspect(|frame| goes_on = layout.describes(frame))
        });
        frames.take(limits::STACK_FRAMES as usize).collect()
    }
}

fn tables(file: &File) -> Option<Tables> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok()?;
    let addresses = |name| {
        let section = elf.section_by_name(name)?;
        Some(section.address()..section.address().checked_add(section.size())?)
    };
    let bytes = |name| elf.section_by_name(name)?.uncompressed_data().ok().map(Arc::from);
    Some(Tables {
        text_svma: addresses(".text"),
        got_svma: addresses(".got"),
        eh_frame_svma: addresses(".eh_frame"),
        eh_frame: bytes(".eh_frame"),
        eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
        eh_frame_hdr: bytes(".eh_frame_hdr"),
        // Go has only this one.
        debug_frame: bytes(".debug_frame"),
        ..Tables::default()
    })
}

fn described(tables: &Tables) -> Described {
    let start = |addresses: &Option<Range<u64>>| addresses.as_ref().map_or(0, |range| range.start);
    let bases = BaseAddresses::default().set_eh_frame(start(&tables.eh_frame_svma));
    // framehop uses the second only without the first.
    let mut ranges = match (&tables.eh_frame, &tables.debug_frame) {
        (Some(bytes), _) => functions(&EhFrame::new(bytes, NativeEndian), &bases),
        (None, Some(bytes)) => functions(&DebugFrame::new(bytes, NativeEndian), &bases),
        (None, None) => Vec::new(),
    };
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.into()
}

fn functions<'a, S: UnwindSection<EndianSlice<'a, NativeEndian>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<Range<u64>> {
    let (mut entries, mut ranges) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(entry) = entry
            && let Ok(function) = entry.parse(S::cie_from_offset)
        {
            ranges.push(function.initial_address()..function.end_address());
        }
    }
    ranges
}
