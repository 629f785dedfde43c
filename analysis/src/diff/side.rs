//! Follows what one of the two disks holds.

use iolog::state::{Footprint, OpenRanges, Outcome};
use iolog::{
    Complete, Content, Durability, Error, Event, Extent, Op, OpKind, Pairing, Promise, RangeMap,
    Result, Start,
};
use iolog_support::Spool;

use super::content::{Kept, Writer};

struct Open {
    writer: Writer,
    extents: Vec<Extent>,
    /// What it has taken the place of.
    replaced: Vec<(Extent, Writer)>,
}

#[derive(Default)]
pub(super) struct Side {
    /// Of an upper disk, only what it has promised counts. Of a lower one, all that it has been given.
    pub(super) is_upper: bool,
    pub(super) shift_bytes: u64,
    pub(super) block_bytes: u64,
    /// The last change to start on each byte.
    pub(super) image: RangeMap<Writer>,
    pub(super) durability: Durability,
    /// Every write and write-zeroes.
    pub(super) writes: Vec<Writer>,
    /// The last change that is durable, or that has left the bytes undefined.
    pub(super) durable_image: RangeMap<Writer>,
    /// How many changes met another in flight.
    pub(super) race_count: u64,
    /// For a lower disk, what reads found before any change.
    pub(super) first_image: RangeMap<Writer>,
    pub(super) unflushed: Vec<(Extent, Writer)>,
    open: Pairing<Open>,
    open_ranges: OpenRanges,
}

impl Side {
    pub(super) fn shifted(&self, extent: Extent) -> Result<Extent> {
        let offset_bytes = extent.offset_bytes.checked_add(self.shift_bytes);
        let shifted =
            offset_bytes.map(|offset_bytes| Extent::new(offset_bytes, extent.length_bytes));
        shifted
            .filter(|shifted| shifted.fits(u64::MAX))
            .ok_or_else(|| Error::invalid(format_args!("the shift moves {extent} past 2^64")))
    }

    fn keep(&self, spool: &Spool, extent: Extent, content: Content<'_>) -> Result<Kept> {
        Ok(match content {
            Content::Data(data) if iolog::sparse::is_zero(data) => Kept::Zeros,
            Content::Data(data) => Kept::Data(spool.append(data)?),
            Content::Digests(digests) => Kept::Digests {
                block_bytes: self.block_bytes,
                own_offset_bytes: extent.offset_bytes,
                digests: digests.into(),
            },
            _ => Kept::Unknown,
        })
    }

    /// Takes the start of a change, and notes its bytes in `changed`.
    pub(super) fn start(
        &mut self,
        spool: &Spool,
        number: u64,
        start: &Start<'_>,
        changed: &mut RangeMap<()>,
    ) -> Result<()> {
        let extents: Vec<_> = match start.op {
            // Only what it drops matters.
            Op::Resize { size_bytes } => {
                let dropped =
                    Extent::between(size_bytes.saturating_add(self.shift_bytes), u64::MAX);
                self.image.overlapping(dropped).map(|run| run.0).collect()
            }
            _ => Footprint::of(&start.op)
                .extents()
                .iter()
                .map(|&extent| self.shifted(extent))
                .collect::<Result<_>>()?,
        };
        let Some(&first) = extents.first() else { return Ok(()) };
        let kept = match start.op {
            Op::Write(extent) => self.keep(spool, extent, start.content)?,
            Op::WriteZeroes { .. } => Kept::Zeros,
            _ => Kept::Anything,
        };
        let writer = Writer::new(start.id, number, first, kept);
        self.writes.extend(
            matches!(start.op.kind(), OpKind::Write | OpKind::WriteZeroes).then(|| writer.clone()),
        );
        writer.is_open.set(true);
        let mut replaced = Vec::new();
        for &extent in &extents {
            replaced.extend(
                self.image
                    .overlapping(extent)
                    .filter(|_| !self.is_upper)
                    .map(|(run, old)| (run, old.clone())),
            );
            self.image.insert(extent, writer.clone());
            changed.insert(extent, ());
            let races = Vec::from_iter(self.open_ranges.overlapping(extent).map(|race| race.1));
            self.race_count += u64::from(!races.is_empty());
            let undefined = if let Kept::Anything = writer.kept { vec![extent] } else { races };
            undefined.into_iter().for_each(|run| self.undefine(run, &writer));
        }
        extents.iter().for_each(|&extent| self.open_ranges.insert(start.id, extent));
        self.open.start(start.id, Open { writer, extents, replaced }).map(drop)
    }

    pub(super) fn complete(
        &mut self,
        spool: &Spool,
        event: &Event<'_>,
        complete: &Complete<'_>,
        changed: &mut RangeMap<()>,
    ) -> Result<()> {
        let (promise, outcome) = (self.durability.observe(event), Outcome::of(complete));
        match (complete.start.map(|start| start.op), complete.extent()) {
            (Some(OpKind::Flush), _) => {
                let unflushed = std::mem::take(&mut self.unflushed);
                unflushed.into_iter().for_each(|(extent, writer)| self.settle(extent, writer));
            }
            (Some(OpKind::Read), Some(read)) if !self.is_upper && complete.status.is_ok() => {
                self.note_read(spool, event, read)?
            }
            _ => {}
        }
        let Some(Open { writer, extents, replaced }) = self.open.complete(complete.id) else {
            return Ok(());
        };
        writer.is_open.set(false);
        writer.has_failed.set(complete.status.is_err());
        writer.promise.set(promise.unwrap_or(Promise::Never));
        for extent in extents {
            self.open_ranges.remove(complete.id, extent);
            let moved = outcome.moved(extent).unwrap_or(Extent::new(extent.offset_bytes, 0));
            let rest = Extent::between(moved.end_bytes(), extent.end_bytes());
            if let Kept::Anything = writer.kept {
                self.make_durable(moved, &writer);
            }
            self.settle(moved, writer.clone());
            for run in Vec::from_iter(
                self.image.overlapping(rest).filter(|run| *run.1 == writer).map(|run| run.0),
            ) {
                changed.insert(run, ());
                self.image.remove(run);
                let before = replaced.iter().filter(|old| !old.1.has_failed.get());
                before.for_each(|(old, by)| {
                    old.overlap(run)
                        .into_iter()
                        .for_each(|part| self.image.insert(part, by.clone()))
                });
            }
            self.undefine(rest, &writer);
        }
        Ok(())
    }

    fn settle(&mut self, extent: Extent, writer: Writer) {
        match self.durability.settle(writer.promise.get()) {
            Promise::Kept => self.make_durable(extent, &writer),
            Promise::AfterFlush(_) => self.unflushed.push((extent, writer)),
            Promise::Never => {}
        }
    }

    fn make_durable(&mut self, extent: Extent, writer: &Writer) {
        self.durable_image.update(extent, |_, old| {
            Some(old.filter(|old| old.number >= writer.number).unwrap_or(writer).clone())
        });
    }

    /// An upper disk promises nothing of these bytes. A lower one is taken at its word.
    fn undefine(&mut self, extent: Extent, by: &Writer) {
        if self.is_upper {
            let anything = Writer::new(by.id, by.number, by.extent, Kept::Anything);
            self.image.update(extent, |_, old| {
                Some(old.filter(|old| old.number > by.number).unwrap_or(&anything).clone())
            });
            self.make_durable(extent, &anything);
        }
    }

    fn note_read(&mut self, spool: &Spool, event: &Event<'_>, read: Extent) -> Result<()> {
        let holes = |map: &RangeMap<Writer>, extent| {
            Vec::from_iter(map.cover(extent).filter(|run| run.1.is_none()).map(|run| run.0))
        };
        let extent = self.shifted(read)?;
        let news = Vec::from_iter(
            holes(&self.image, extent).into_iter().flat_map(|hole| holes(&self.first_image, hole)),
        );
        if !news.is_empty() {
            let found =
                Writer::new(0, event.number, extent, self.keep(spool, read, event.content())?);
            news.into_iter().for_each(|run| self.first_image.insert(run, found.clone()));
        }
        Ok(())
    }
}
