//! A bit for each block, which takes the ranges of a long and dense trace far faster than a sort.

use std::ops::Range;

const PAGE_WORDS: usize = 512;
const PAGE_BLOCKS: u64 = 64 * PAGE_WORDS as u64;

type Page = [u64; PAGE_WORDS];

/// The memory that all bitmaps of one count may still take.
#[derive(Debug)]
pub(super) struct Allowance(pub(super) usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(64 << 20)
    }
}

impl Allowance {
    fn take(&mut self, bytes: usize) -> Option<()> {
        self.0.checked_sub(bytes).map(|left| self.0 = left)
    }
}

#[derive(Debug, Default)]
pub(super) struct Bitmap {
    /// A block has two to this power of bytes.
    pub(super) shift: u32,
    pages: Vec<Option<Box<Page>>>,
}

impl Bitmap {
    pub(super) fn new(shift: u32) -> Self {
        Self { shift, pages: Vec::new() }
    }

    #[cold]
    fn add_page(&mut self, index: usize, allowance: &mut Allowance) -> Option<&mut Page> {
        // Twice the entries, since a vector grows by doubling.
        let entries = index.checked_add(1)?.saturating_sub(self.pages.len());
        allowance.take(entries.checked_mul(16)?.checked_add(size_of::<Page>())?)?;
        self.pages.resize(self.pages.len() + entries, None);
        Some(self.pages[index].insert(Box::new([0; PAGE_WORDS])))
    }

    /// `None` if the range must be kept elsewhere, though a part of it may be here too.
    #[inline]
    pub(super) fn insert(&mut self, range: &Range<u64>, allowance: &mut Allowance) -> Option<()> {
        let (mut block, end) = (range.start >> self.shift, range.end >> self.shift);
        if (range.start | range.end).trailing_zeros() < self.shift || end - block > PAGE_BLOCKS {
            return None;
        }
        while block < end {
            let index = usize::try_from(block / PAGE_BLOCKS).ok()?;
            let page = match self.pages.get_mut(index) {
                Some(Some(page)) => page,
                _ => self.add_page(index, allowance)?,
            };
            let count = (end - block).min(64 - block % 64);
            page[(block / 64) as usize % PAGE_WORDS] |= u64::MAX >> (64 - count) << (block % 64);
            block += count;
        }
        Some(())
    }

    /// Has the processor fetch where these ranges begin, all at once and not each when it is needed.
    #[inline]
    pub(super) fn fetch(&self, ranges: &[Range<u64>]) {
        std::hint::black_box(
            ranges.iter().fold(0, |all, range| all | self.word(range.start >> self.shift)),
        );
    }

    #[inline]
    fn word(&self, block: u64) -> u64 {
        let page = self.pages.get((block / PAGE_BLOCKS) as usize).and_then(Option::as_ref);
        page.map_or(0, |page| page[(block / 64) as usize % PAGE_WORDS])
    }

    /// The words that are not 0, each with its first block.
    fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        let pages = (0..)
            .zip(&self.pages)
            .filter_map(|(index, page)| Some((index * PAGE_BLOCKS, page.as_ref()?)));
        pages
            .flat_map(|(first, page)| (first..).step_by(64).zip(page.iter().copied()))
            .filter(|word| word.1 != 0)
    }

    /// What it covers, as ranges that are in order and apart.
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let within = |(first, mut word): (u64, u64)| {
            std::iter::from_fn(move || {
                let start = (word != 0).then(|| word.trailing_zeros())?;
                let end = start + (word >> start).trailing_ones();
                word &= u64::MAX.unbounded_shl(end);
                Some(first + u64::from(start)..first + u64::from(end))
            })
        };
        let mut pieces = self.words().flat_map(within).peekable();
        std::iter::from_fn(move || {
            let mut blocks = pieces.next()?;
            while let Some(next) = pieces.next_if(|next| next.start == blocks.end) {
                blocks.end = next.end;
            }
            Some(blocks.start << self.shift..blocks.end << self.shift)
        })
    }

    /// The bytes that this covers, that `other` covers, and that both do. Their blocks must be alike.
    pub(super) fn sizes_bytes(&self, other: &Self) -> [u64; 3] {
        let shared_blocks = |(ours, theirs): (&Page, &Page)| {
            ours.iter()
                .zip(theirs)
                .map(|(ours, theirs)| u64::from((ours & theirs).count_ones()))
                .sum::<u64>()
        };
        [(self, self), (other, other), (self, other)].map(|(first, second)| {
            let pairs = first.pages.iter().zip(&second.pages);
            let pairs = pairs.filter_map(|(ours, theirs)| ours.as_deref().zip(theirs.as_deref()));
            pairs.map(shared_blocks).sum::<u64>() << self.shift
        })
    }
}
