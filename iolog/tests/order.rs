//! Checks with loom, for every interleaving, that the logger's lanes keep the order of what happened.

#[path = "../src/logger/lanes.rs"]
#[allow(dead_code)]
mod lanes;

mod sync {
    pub(crate) use loom::sync::atomic::AtomicU64;
    pub(crate) use loom::sync::atomic::Ordering::SeqCst;
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

use lanes::Lanes;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering};

/// The clock stands still, so that it cannot be what gives the order.
fn request(lanes: &Lanes<&'static str>, mut lane: usize, [start, end]: [&'static str; 2]) {
    lanes.push_start(&mut lanes.enter(&mut lane), start);
    lanes.push_completion(&mut lanes.enter(&mut lane), 0, end);
}

#[test]
fn a_request_that_ended_before_another_began_is_logged_before_it() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let (lanes, has_ended) = (Arc::new(Lanes::new(2)), Arc::new(AtomicBool::new(false)));
        let first = loom::thread::spawn({
            let (lanes, has_ended) = (lanes.clone(), has_ended.clone());
            move || {
                request(&lanes, 1, ["a starts", "a ends"]);
                has_ended.store(true, Ordering::Release);
            }
        });
        let second = loom::thread::spawn({
            let lanes = lanes.clone();
            move || {
                let follows = has_ended.load(Ordering::Acquire);
                request(&lanes, 0, ["b starts", "b ends"]);
                follows
            }
        });
        // The writer drains at any moment, and again at the end.
        let (mut log, mut spare) = (Vec::new(), Vec::new());
        lanes.drain(&mut spare, 0, |id, &entry, _| log.push((id, entry)));
        let follows = first.join().and(second.join()).unwrap();
        lanes.drain(&mut spare, 0, |id, &entry, _| log.push((id, entry)));

        let at = |name| log.iter().position(|event| event.1 == name).unwrap();
        assert!(log.len() == 4 && log.is_sorted_by_key(|event| event.0), "{log:?}");
        assert!(at("a starts") < at("a ends") && at("b starts") < at("b ends"), "{log:?}");
        assert!(!follows || at("a ends") < at("b starts"), "{log:?}");
    });
}
