//! Decides at which crash points to stop, and how many states to take there.
//!
//! Without a budget, that is every point and as many as are allowed. With one, each point has a time by which it
//! should be left. A search that is behind passes points over, and one with time to spare goes through the log again.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::{Report, Settings};

/// States wait for this many companions for each job, so that small points keep all jobs busy.
const BATCH_STATES: usize = 32;
/// A point that gets fewer would rarely get past the states with nothing lost and with everything lost.
const USEFUL_STATES: usize = 16;
/// A dry run counts for this long, and guesses the rest.
const COUNTING_TIME: Duration = Duration::from_secs(2);

/// How far a point has been searched.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    #[default]
    Unreached,
    Begun,
    /// It has had as many states as are allowed.
    Full,
    Exhausted,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    depth: Depth,
    states: u16,
}

/// What is known of a log before it is searched.
#[derive(Default)]
pub(super) struct Course {
    pub(super) point_count: usize,
    /// How many events come before the first point, and before the last.
    pub(super) events: (u64, u64),
    /// What one pass takes if it stops nowhere.
    pub(super) reading_time: Duration,
}

impl Course {
    pub(super) fn new(events: RangeInclusive<u64>, point_count: usize) -> Self {
        Self { point_count, events: events.into_inner(), ..Self::default() }
    }

    fn share_before(&self, events: u64) -> f64 {
        events.saturating_sub(self.events.0) as f64 / (self.events.1 - self.events.0).max(1) as f64
    }

    pub(super) fn tenth_of(&self, events: u64) -> usize {
        ((self.share_before(events) * 10.0) as usize).min(9)
    }
}

/// One way through the log, against the clock.
struct Pass {
    began: Instant,
    seconds: f64,
    /// Those that the reading of the log leaves.
    free_seconds: f64,
    /// Of the points that are not finished: how many it has come to, and how many there are.
    open: (usize, usize),
    last_tenth: Option<usize>,
    /// When to leave this point, in seconds from its beginning.
    due_seconds: f64,
    has_taken: bool,
}

pub(super) struct Pace<'a> {
    settings: &'a Settings,
    pub(super) course: Course,
    pub(super) max_states: usize,
    pass: Option<Pass>,
    pass_count: usize,
    /// For each point, if there is a clock.
    points: Vec<Progress>,
    /// How many points have come to each depth.
    counts: [u64; 4],
    /// The points that have been left, but whose states still wait.
    unchecked: Vec<(usize, Progress)>,
    next_point: usize,
    /// At this point: the states of earlier passes, the new ones, and those of them that are this shard's.
    states: (usize, usize, usize),
    offers_left: usize,
    state_seconds: Option<f64>,
    taken_count: u64,
}

/// How many states may be offered in the hope of so many new ones. Offers can repeat without end.
pub(super) fn offers_for(max_states: usize) -> usize {
    max_states.saturating_mul(8).saturating_add(256)
}

impl<'a> Pace<'a> {
    pub(super) fn new(settings: &'a Settings, course: Course, max_states: usize) -> Self {
        Self {
            settings,
            course,
            max_states,
            pass: None,
            pass_count: 0,
            points: Vec::new(),
            counts: [0; 4],
            unchecked: Vec::new(),
            next_point: 0,
            states: (0, 0, 0),
            offers_left: 0,
            state_seconds: None,
            taken_count: 0,
        }
    }

    /// The time at which this share of what is left of the budget will be spent.
    pub(super) fn after(settings: &Settings, share: f64) -> Option<Instant> {
        let now = Instant::now();
        // The last batch needs a little time too.
        Some(now + settings.deadline?.saturating_duration_since(now).mul_f64(share * 0.98))
    }

    /// Says whether it is worth going through the log, or doing so again.
    pub(super) fn begin_pass(&mut self, until: Option<Instant>) -> bool {
        let (began, reading_time) = (Instant::now(), self.course.reading_time);
        let time = match until {
            _ if self.settings.dry_run => Some(reading_time + COUNTING_TIME),
            until => until.map(|until| until.saturating_duration_since(began)),
        };
        let open_count = self.course.point_count.saturating_sub(self.finished_count() as usize);
        let is_useful = self.pass.as_ref().is_some_and(|last| last.has_taken)
            && !self.settings.dry_run
            && open_count > 0
            && time > Some(reading_time * 2);
        if self.pass_count > 0 && !is_useful {
            return false;
        }
        self.points.resize(time.map_or(0, |_| self.course.point_count), Progress::default());
        self.pass = time.map(|time| Pass {
            began,
            seconds: time.as_secs_f64(),
            // To fall behind in the reading would cost the end of the log.
            free_seconds: time.saturating_sub(reading_time.mul_f64(1.25)).as_secs_f64(),
            open: (0, open_count.max(1)),
            last_tenth: None,
            due_seconds: 0.0,
            has_taken: false,
        });
        (self.pass_count, self.next_point) = (self.pass_count + 1, 0);
        true
    }

    #[cfg(target_os = "linux")]
    pub(super) fn is_finished(&self) -> bool {
        self.finished_count() >= self.course.point_count as u64
    }

    fn finished_count(&self) -> u64 {
        self.counts[Depth::Full as usize] + self.counts[Depth::Exhausted as usize]
    }

    /// Comes to the next point, and says whether to stop there.
    pub(super) fn enter(&mut self, events: u64, waiting_count: usize) -> bool {
        let earlier = self.points.get(self.next_point).copied().unwrap_or_default();
        self.next_point += 1;
        (self.states, self.offers_left) =
            ((earlier.states.into(), 0, 0), offers_for(self.max_states));
        let Some(pass) = &mut self.pass else { return true };
        if earlier.depth >= Depth::Full {
            return false;
        }
        pass.open.0 += 1;
        let (of_points, of_events) =
            (pass.open.0 as f64 / pass.open.1 as f64, self.course.share_before(events));
        // A stretch with few points must not go without.
        let share = if self.pass_count == 1 { of_points.midpoint(of_events) } else { of_points };
        pass.due_seconds =
            (pass.seconds - pass.free_seconds) * of_events + pass.free_seconds * share;
        let tenth = Some(self.course.tenth_of(events));
        let is_landmark = std::mem::replace(&mut pass.last_tenth, tenth) != tenth
            || self.next_point == self.course.point_count;
        is_landmark || self.is_on_time(waiting_count)
    }

    fn is_on_time(&self, waiting_count: usize) -> bool {
        let owed_seconds = waiting_count as f64 * self.state_seconds.unwrap_or(0.0);
        let pass = self.pass.as_ref();
        pass.is_none_or(|pass| pass.began.elapsed().as_secs_f64() + owed_seconds < pass.due_seconds)
    }

    /// How many states take one of so many parts of the pass's free time.
    fn states_in_part(&self, parts: f64) -> usize {
        let part =
            |pass: &Pass| self.state_seconds.map_or(0.0, |each| pass.free_seconds / parts / each);
        self.pass.as_ref().map_or(usize::MAX, |pass| part(pass) as usize)
    }

    pub(super) fn count_offer(&mut self, is_new: bool, is_ours: bool) {
        self.offers_left -= 1;
        self.states.1 += usize::from(is_new);
        self.states.2 += usize::from(is_new && is_ours);
    }

    fn is_full(&self) -> bool {
        self.offers_left == 0 || self.states.0 + self.states.1 >= self.max_states
    }

    pub(super) fn wants_more(&self, waiting_count: usize) -> bool {
        !self.is_full()
            && (self.settings.dry_run
                || self.states.2 < self.states_in_part(50.0).clamp(1, USEFUL_STATES)
                || self.is_on_time(waiting_count))
    }

    /// `had_all` is false if the point was given only some of the model's states to offer.
    pub(super) fn leave(&mut self, has_offered_all: bool, had_all: bool) {
        let depth = match has_offered_all || self.is_full() {
            true if has_offered_all && had_all => Depth::Exhausted,
            true => Depth::Full,
            false => Depth::Begun,
        };
        let states = (self.states.0 + self.states.1).try_into().unwrap_or(u16::MAX);
        self.unchecked.push((self.next_point - 1, Progress { depth, states }));
        self.pass.iter_mut().for_each(|pass| pass.has_taken |= self.states.1 > 0);
        self.taken_count += self.states.2 as u64;
    }

    /// A batch in the middle of a large point is `scale` times larger.
    pub(super) fn is_batch_full(&self, waiting_count: usize, scale: usize) -> bool {
        let jobs = self.settings.jobs;
        waiting_count
            >= self.states_in_part(100.0).clamp(jobs, jobs.saturating_mul(BATCH_STATES * scale))
            || self.unchecked.len() >= 1 << 16
    }

    /// Takes note that all that waited has been checked.
    pub(super) fn checked(&mut self, count: usize, time: Duration) {
        if count > 0 {
            let each = time.as_secs_f64() / count as f64;
            self.state_seconds = Some(self.state_seconds.map_or(each, |old| old.midpoint(each)));
        }
        for (point, new) in self.unchecked.drain(..) {
            let old = self.points.get_mut(point).map(|old| std::mem::replace(old, new));
            old.filter(|old| old.depth > Depth::Unreached)
                .inspect(|old| self.counts[old.depth as usize] -= 1);
            self.counts[new.depth as usize] += 1;
        }
    }

    /// The states that all the points would give, by those that they gave. It is exact if they were all reached.
    pub(super) fn estimate(&self) -> (u64, bool) {
        let (reached, all) = (self.counts.iter().sum::<u64>(), self.course.point_count as u64);
        let states = u128::from(self.taken_count) * u128::from(all) / u128::from(reached.max(1));
        (states as u64, reached == all)
    }

    pub(super) fn add_coverage_to(&self, report: &mut Report) {
        let reached = self.counts.iter().sum::<u64>();
        let all = match self.pass {
            Some(_) => self.course.point_count as u64,
            None => reached + self.unchecked.len() as u64,
        };
        report.points += all;
        report.reached_points += reached.max((report.states_checked > 0).into());
        report.finished_points += self.finished_count();
        report.exhaustive_points += self.counts[Depth::Exhausted as usize];
        report.is_out_of_time |= self.settings.deadline.is_some() && self.finished_count() < all;
    }
}
