//! Whether a target can take what the log asks of one disk.

use iolog::{Error, Extent, Result, Warning, WarningKind};

use super::Growth;
use super::survey::{DiskSurvey, follows_recorded_size};
use crate::target::{self, Geometry};
use crate::{Hint, Options, Target};

pub(crate) struct Fit<'a> {
    pub(super) survey: &'a DiskSurvey,
    pub(super) options: &'a Options,
    pub(super) is_cut: bool,
    pub(super) is_whole: bool,
}

impl Fit<'_> {
    /// The refusals that need no target.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(write) = self.survey.without_data.filter(|_| !self.options.may_fill()) {
            return Err(target::without_data(write.name()));
        }
        if self.options.new_target && self.options.remap.wrap && self.survey.size_bytes.is_none() {
            return Err(
                Error::refused("there is no size to wrap offsets at").with_hint(Hint::Size(None))
            );
        }
        if self.options.new_target { self.check_size(self.new_size_bytes()) } else { Ok(()) }
    }

    pub(super) fn new_size_bytes(&self) -> u64 {
        let highest_bytes = self.survey.farthest.map_or(0, |request| request.end_bytes());
        match self.survey.size_bytes {
            // Lengths are not scaled, so the last request may end past the scaled size.
            Some(size_bytes)
                if self.options.size_bytes.is_none() && self.options.remap.moves_requests() =>
            {
                size_bytes.max(highest_bytes)
            }
            size_bytes => size_bytes.unwrap_or(highest_bytes),
        }
    }

    /// Refuses a target with the reason, or says how it may grow.
    pub(crate) fn accept(&self, target: &Target<'_>) -> Result<(Growth, Option<Warning>)> {
        let (survey, geometry) = (self.survey, target.geometry());
        self.check_size(geometry.size_bytes)?;
        if let Some(request) = survey.first_unaligned(geometry.alignment_bytes) {
            return Err(target::unaligned(request.name(), geometry.alignment_bytes));
        }
        if !geometry.can_resize {
            if let Some(resize) = survey.resize {
                return Err(target::cannot_resize(resize.name()));
            }
            if let Some(write) =
                survey.extending.filter(|write| write.end_bytes() > geometry.size_bytes)
            {
                return Err(target::too_small(
                    write.name(),
                    write.end_bytes(),
                    geometry.size_bytes,
                ));
            }
        }
        if self.options.remap.wrap && geometry.wrap_bytes(&self.options.remap) == 0 {
            return Err(Error::refused("the target is too small to wrap offsets at"));
        }
        self.check_base(target).map(|warning| (self.growth(geometry), warning))
    }

    /// Refuses a target that holds something else than the recorded disk did, as far as that shows.
    fn check_base(&self, target: &Target<'_>) -> Result<Option<Warning>> {
        let (options, survey, geometry) = (self.options, self.survey, target.geometry());
        let is_late = self.is_cut || survey.has_earlier_changes;
        let base = survey.base.as_ref().filter(|_| !is_late);
        if options.new_target {
            let lack = match base {
                _ if is_late => {
                    "it is new, and lacks what was written before the replay's first event"
                }
                Some(base) if !base.is_blank() => {
                    "the recording did not begin with a blank disk, so replay onto a copy of its base"
                }
                _ => return Ok(None),
            };
            return Ok(Some(Warning::new(WarningKind::Result, lack).at("the image is not exact")));
        }
        if options.read_only {
            return Ok(None);
        }
        if let Some(first_base) = survey.base.as_ref().filter(|_| self.is_cut)
            && first_base.matches(target.disk, target.file.map(|file| file.file()))?
        {
            let lack = "it is the base of the whole recording, and lacks what was written before this part";
            return Ok(Some(Warning::new(WarningKind::Result, lack).at("the image is not exact")));
        }
        // A resize would cut these bytes off, or show them where zeros should be.
        let beyond = Extent::between(survey.size_bytes.unwrap_or(u64::MAX), geometry.size_bytes);
        let minds_size = geometry.can_resize
            && options.size_bytes.is_none()
            && (base.is_some() || survey.resize.is_some());
        let file = target.file.map(|file| file.file());
        let fault = if minds_size && target.disk.find_data(beyond)?.is_some() {
            "it has data past the end of the recorded disk"
        } else if base.map(|base| base.matches(target.disk, file)).transpose()? == Some(false) {
            "it is not the image that the recording began with, or has been written to since"
        } else {
            return Ok(None);
        };
        if !options.any_base {
            return Err(Error::refused(format_args!("{fault}, and may be your only evidence"))
                .with_hint(Hint::AnyBase));
        }
        Ok(Some(Warning::new(WarningKind::Result, fault).at("the image may not be exact")))
    }

    fn check_size(&self, size_bytes: u64) -> Result<()> {
        if let Some(request) =
            self.survey.farthest.filter(|request| request.end_bytes() > size_bytes)
        {
            return Err(target::too_small(request.name(), request.end_bytes(), size_bytes));
        }
        if let Some(write) =
            self.survey.extending.filter(|write| write.end_bytes() > i64::MAX.cast_unsigned())
        {
            return Err(target::too_small(write.name(), write.end_bytes(), size_bytes));
        }
        let wanted_bytes = if follows_recorded_size(self.options) {
            self.survey.size_bytes
        } else {
            self.options.size_bytes
        };
        match wanted_bytes.filter(|&wanted_bytes| wanted_bytes > size_bytes) {
            Some(wanted_bytes) => Err(Error::refused(format_args!(
                "the target is too small: it has {size_bytes} bytes and the disk had {wanted_bytes}"
            ))
            .with_hint(Hint::Size(Some(size_bytes)))),
            None => Ok(()),
        }
    }

    fn growth(&self, geometry: Geometry) -> Growth {
        let (survey, options) = (self.survey, self.options);
        match survey.size_bytes {
            _ if !geometry.can_resize || options.read_only => Growth::Never,
            Some(_) if follows_recorded_size(options) => Growth::ForWrites,
            None if options.new_target && !self.is_whole => Growth::ForAll { highest_bytes: 0 },
            _ => Growth::Never,
        }
    }
}
