//! Counts what a replay does, and turns the counts into a summary.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use iolog::{OpKind, Warning, WarningKind};
use iolog_support::Histogram;

use super::execute::Report;
use crate::plan::survey::DiskSurvey;
use crate::request::expected::Verdict;
use crate::request::job::{Action, Job, Note};
use crate::{Engine, Failure, Hint, Mismatch, Options, Pace, Percentiles, Summary, Target};

const MISMATCHES_KEPT: usize = 100;
/// When one request in a hundred is this late, the schedule was not kept.
const TOO_LATE: Duration = Duration::from_millis(10);

/// The facts about a replay that its warnings and notes depend on.
pub(crate) struct Setting<'a> {
    pub(crate) options: &'a Options,
    pub(crate) engine: Engine,
    pub(crate) depth: usize,
    pub(crate) targets: &'a [Target<'a>],
    pub(crate) disks: &'a [DiskSurvey],
    /// As it was before the replay.
    pub(crate) may_have_holes: bool,
    pub(crate) first_event: u64,
}

/// Made when first needed, because most replays need few of them.
#[derive(Default)]
struct Times(Option<Histogram>);

impl Times {
    #[inline]
    fn add(&mut self, time_ns: u64) {
        self.0.get_or_insert_with(Histogram::default).add(time_ns);
    }

    #[inline]
    fn add_between(&mut self, earlier: Instant, later: Instant) {
        self.add(later.saturating_duration_since(earlier).as_nanos() as u64);
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let times = self.0.as_ref()?;
        let (steps, [p50_ns, p90_ns, p99_ns, p999_ns]) = times.percentiles()?;
        Some(Percentiles { count: steps.len(), p50_ns, p90_ns, p99_ns, p999_ns, max_ns: times.max })
    }
}

/// A read that is being judged in pieces.
struct Pieces {
    left: u32,
    judged: bool,
    differs: bool,
}

/// What some pieces of a request, or all, add up to.
struct Span {
    piece_count: u32,
    issued: Instant,
    finished: Instant,
    is_ok: bool,
    read_only_zeros: bool,
}

#[derive(Default)]
pub(crate) struct Tally {
    summary: Summary,
    /// Recorded and replayed, by kind.
    latencies: [[Times; 2]; OpKind::ALL.len()],
    lateness: Times,
    /// By start event, and whether it is the repeated read.
    pieces: HashMap<(u64, bool), Pieces>,
    /// By start event, for requests of which only some pieces have finished.
    spans: HashMap<u64, Span>,
    last_finish: Option<Instant>,
    next_event: u64,
    zero_reads: u64,
    steps_back: u64,
    skipped_changes: u64,
    extending_writes: u64,
    wrongly_applied: Option<(u64, u64)>,
    /// The disk of each failure and kept mismatch, by start event.
    devices: HashMap<u64, usize>,
}

impl Tally {
    #[inline]
    pub(crate) fn has_failure(&self) -> bool {
        !self.summary.failures.is_empty()
    }

    #[inline]
    pub(crate) fn requests(&self) -> u64 {
        self.summary.requests
    }

    pub(crate) fn note(&mut self, note: &Note) {
        match note {
            Note::SkippedAsFailed => self.summary.skipped_failed += 1,
            Note::SkippedByChoice { is_change } => {
                self.summary.skipped_by_choice += 1;
                self.skipped_changes += u64::from(*is_change);
            }
            Note::Gap => self.summary.gaps += 1,
            Note::WronglyApplied { id } => self.wrongly_applied.get_or_insert((0, *id)).0 += 1,
            Note::Extended => self.extending_writes += 1,
            Note::Mark(_) => {}
        }
    }

    #[inline]
    pub(crate) fn issue(&mut self, job: &Job) {
        let (logged, op, summary) = (&job.logged, job.action.op(), &mut self.summary);
        if logged.is_extra {
            return;
        }
        self.next_event = logged.number + u64::from(job.piece.0 + 1 == job.piece.1);
        let of_kind = &mut summary.ops[op.kind() as usize];
        of_kind.bytes = of_kind.bytes.saturating_add(op.length_bytes());
        if job.piece.0 == 0 {
            of_kind.count += 1;
            summary.requests += 1;
            summary.races += u64::from(logged.raced);
            summary.unfinished += u64::from(logged.unfinished);
            summary.filled_writes +=
                u64::from(matches!(job.action, Action::Write(extent, None) if !extent.is_empty()));
            self.steps_back += u64::from(logged.time_went_back);
        }
    }

    #[inline]
    pub(crate) fn finish(&mut self, job: &Job, due: Option<Instant>, report: Report) {
        let logged = &job.logged;
        self.last_finish = self.last_finish.max(Some(report.finished));
        if let Some(due) = due {
            self.lateness.add_between(due, report.issued);
        }
        if !logged.is_extra
            && let Some(span) = self.whole_span(job, &report).filter(|span| span.is_ok)
        {
            let [recorded, replayed] = &mut self.latencies[job.action.op().kind() as usize];
            logged.recorded_latency_ns.get().inspect(|&latency_ns| recorded.add(latency_ns));
            replayed.add_between(span.issued, span.finished);
            self.zero_reads += u64::from(span.read_only_zeros);
        }
        match report.result {
            Ok(Verdict::NotJudged) if job.piece.1 == 1 => {}
            Ok(verdict) => self.judge(job, verdict),
            Err(_)
                if logged.may_fail
                    || self
                        .summary
                        .failures
                        .iter()
                        .any(|known| known.event_number == logged.number) => {}
            Err(error) => {
                let message = format!("{} failed: {error}", job.name());
                self.devices.insert(logged.number, job.device());
                self.summary.failures.push(Failure {
                    device: None,
                    id: logged.id,
                    event_number: logged.number,
                    errno: (&error).into(),
                    message,
                });
            }
        }
    }

    /// `None` until the request's last piece has finished.
    #[inline]
    fn whole_span(&mut self, job: &Job, report: &Report) -> Option<Span> {
        let Report { issued, finished, read_only_zeros, .. } = *report;
        let mut span = Span {
            piece_count: 1,
            issued,
            finished,
            is_ok: report.result.is_ok(),
            read_only_zeros,
        };
        if job.piece.1 > 1
            && let Some(earlier) = self.spans.remove(&job.logged.number)
        {
            span.piece_count += earlier.piece_count;
            (span.issued, span.finished) =
                (issued.min(earlier.issued), finished.max(earlier.finished));
            span.is_ok &= earlier.is_ok;
            span.read_only_zeros &= earlier.read_only_zeros;
        }
        if span.piece_count == job.piece.1 {
            return Some(span);
        }
        self.spans.insert(job.logged.number, span);
        None
    }

    fn judge(&mut self, job: &Job, verdict: Verdict) {
        let Action::Read(extent, _) = job.action else { return };
        let (key, summary) = ((job.logged.number, job.logged.is_extra), &mut self.summary);
        let earlier = if job.piece.1 > 1 { self.pieces.remove(&key) } else { None };
        let mut read =
            earlier.unwrap_or(Pieces { left: job.piece.1, judged: false, differs: false });
        read.left -= 1;
        read.judged |= matches!(verdict, Verdict::Same);
        if let Verdict::Differs(difference) = verdict {
            summary.mismatches += u64::from(!std::mem::replace(&mut read.differs, true));
            // Jobs finish in any order, so the earliest are picked out each time.
            let kept = &mut summary.first_mismatches;
            self.devices.insert(key.0, job.device());
            kept.push(Mismatch {
                device: None,
                id: job.logged.id,
                event_number: key.0,
                extent,
                difference: *difference,
            });
            kept.sort_by_key(|mismatch| (mismatch.event_number, mismatch.extent));
            kept.dedup_by_key(|mismatch| mismatch.event_number);
            for dropped in kept.drain(kept.len().min(MISMATCHES_KEPT)..) {
                self.devices.remove(&dropped.event_number);
            }
        }
        if read.left > 0 {
            self.pieces.insert(key, read);
        } else {
            summary.verified_reads += u64::from(read.judged && !read.differs);
        }
    }

    pub(crate) fn summarise(
        mut self,
        epoch: Option<Instant>,
        stopped: bool,
        setting: &Setting<'_>,
        warnings: Vec<Warning>,
    ) -> Summary {
        let summary = &mut self.summary;
        for (op, [recorded, replayed]) in summary.ops.iter_mut().zip(&self.latencies) {
            (op.recorded_latency, op.replayed_latency) =
                (recorded.percentiles(), replayed.percentiles());
        }
        summary.failures.sort_by_key(|failure| failure.event_number);
        let name = |number| {
            Some(setting.disks[*self.devices.get(&number)?].name.clone())
                .filter(|name| !name.is_empty())
        };
        summary.failures.iter_mut().for_each(|failure| failure.device = name(failure.event_number));
        summary.first_mismatches.iter_mut().for_each(|read| read.device = name(read.event_number));
        let elapsed =
            epoch.zip(self.last_finish).map(|(epoch, last)| last.saturating_duration_since(epoch));
        summary.elapsed_ns = elapsed.unwrap_or_default().as_nanos() as u64;
        summary.lateness = self.lateness.percentiles();
        summary.unjudged_reads =
            summary.op(OpKind::Read).count - summary.verified_reads - summary.mismatches;
        summary.stopped_at_event = summary
            .failures
            .first()
            .map(|failure| failure.event_number)
            .or(stopped.then_some(self.next_event.max(setting.first_event)));
        (summary.engine, summary.depth) = (setting.engine, setting.depth);
        let (warnings, notes) = ([warnings, self.warnings(setting)].concat(), self.notes(setting));
        Summary {
            warnings: Warning::messages(&warnings),
            notes: Warning::messages(&notes),
            typed_warnings: [warnings, notes].concat(),
            ..self.summary
        }
    }

    fn warnings(&self, setting: &Setting<'_>) -> Vec<Warning> {
        let (summary, options) = (&self.summary, setting.options);
        let (wrong, first_wrong) = self.wrongly_applied.unwrap_or_default();
        let late = summary
            .lateness
            .filter(|_| matches!(options.pace, Pace::Schedule(_)))
            .unwrap_or_default();
        let late = Duration::from_nanos(late.p99_ns);
        let counted = |count: u64, text: &str| {
            (count > 0)
                .then(|| Warning::new(WarningKind::Result, text.replace("{}", &count.to_string())))
        };
        let warnings = [
            counted(summary.gaps, "the image is not exact: events were lost in the log (gaps: {})"),
            counted(wrong, &format!(
                "the image is not exact: changes were applied whole before the pipe showed that they had \
                 failed or been short ({{}}, first request {first_wrong}); replay from a file instead"
            )),
            counted(summary.filled_writes, "the image is not exact: the log has no data for some writes, so it was made up (writes: {})"),
            counted(self.skipped_changes * u64::from(!options.read_only), "the image is not exact: changes were skipped ({})"),
            counted(options.prefill.into(), "the image is not exact: the prefill wrote to ranges that were only read"),
            counted(options.remap.moves_requests().into(), "the image is not exact and reads were not judged: requests were moved"),
            counted(summary.races, "the recorded disk may have differed: overlapping changes were in flight together, and were applied in start order (races: {})"),
            counted(
                summary.op(OpKind::Discard).count * u64::from(setting.targets.iter().any(|target| !target.capabilities.discard_zeroes) && !options.zero_discards),
                "this target may keep the old bytes where it is told to discard (discards: {})",
            ).map(|warning| warning.with_hint(Hint::ZeroDiscards)),
            counted(self.extending_writes, "writes reached past the recorded size, so the image was grown (times: {})"),
            counted(self.steps_back, "time goes backwards in the log, where requests were issued at once (places: {})"),
            counted((late > TOO_LATE).into(), &format!(
                "the target could not keep up: one request in a hundred was issued {late:.1?} late or more"
            )).map(|warning| warning.with_hint(Hint::Slower)),
        ];
        warnings.into_iter().flatten().collect()
    }

    fn notes(&self, setting: &Setting<'_>) -> Vec<Warning> {
        let (zeros, reads) = (self.zero_reads, self.summary.op(OpKind::Read).count);
        let (is_timed, note) =
            (self.summary.requests > 0, |text: &str| Warning::new(WarningKind::Latency, text));
        let holes = format!(
            "{zeros} of {reads} reads found zeros, probably in holes that no device had to read"
        );
        let notes = [
            (is_timed && setting.targets.iter().any(Target::is_in_memory))
                .then(|| note("latencies are those of memory: the target is on tmpfs")),
            (is_timed && setting.targets.iter().any(Target::is_cached)).then(|| {
                note("latencies are mostly those of the page cache").with_hint(Hint::Direct)
            }),
            (zeros > 0 && setting.may_have_holes && !setting.options.prefill)
                .then(|| note(&holes).with_hint(Hint::Prefill)),
        ];
        notes.into_iter().flatten().collect()
    }
}
