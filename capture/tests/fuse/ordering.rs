//! Which requests are in the disk together.

use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use iolog::{Extent, Op, OpKind};
use iolog_capture::fuse::Mount;

use crate::rig::{MIB, Rig, Spy, lacks, wait_until};

#[test]
fn overlapping_requests_take_turns() {
    if lacks(&[]) {
        return;
    }
    let clashes = Arc::new(AtomicU64::new(0));
    let (counted, inside) = (clashes.clone(), Mutex::new(Vec::<(_, Extent, bool)>::new()));
    let spy = Spy::with_hook(8192, move |op| {
        let extent = op.extents().first().copied().unwrap_or(Extent::ALL);
        let (me, changes) = (thread::current().id(), op.kind().is_change());
        let mut others = inside.lock().unwrap();
        if others.iter().any(|other| (changes || other.2) && other.1.overlap(extent).is_some()) {
            counted.fetch_add(1, SeqCst);
        }
        others.push((me, extent, changes));
        drop(others);
        thread::sleep(Duration::from_micros(200));
        inside.lock().unwrap().retain(|other| other.0 != me);
        Ok(())
    });
    let rig = Rig::with(spy, Mount::options());
    let file = &rig.open();
    thread::scope(|scope| {
        for worker in 0..6 {
            scope.spawn(move || {
                for round in 0..100 {
                    let offset_bytes = (round * 7 + worker) % 8 * 1024;
                    match worker {
                        0 => file.set_len(4096 + offset_bytes).unwrap(),
                        1 | 2 => file.write_all_at(&[1; 4096], offset_bytes).unwrap(),
                        _ => drop(file.read_at(&mut [0; 4096], offset_bytes).unwrap()),
                    }
                }
            });
        }
    });
    assert_eq!(clashes.load(SeqCst), 0);
}

#[test]
fn a_read_passes_a_slow_flush_read_or_unrelated_write() {
    if lacks(&[]) {
        return;
    }
    for slow in [OpKind::Flush, OpKind::Read, OpKind::Write] {
        let passed = Arc::new(AtomicBool::new(false));
        let (seen, quick) = (passed.clone(), Op::Read(Extent::new(0, 1)));
        let spy = Spy::with_hook(MIB, move |op| {
            wait_until(|| op == quick || seen.load(SeqCst));
            Ok(())
        });
        let rig = Rig::with(spy, Mount::options());
        let file = rig.open();
        thread::scope(|scope| {
            let slow = scope.spawn(|| match slow {
                OpKind::Flush => file.sync_all(),
                OpKind::Read => file.read_exact_at(&mut [0; 2], 0),
                _ => file.write_all_at(b"x", 1),
            });
            wait_until(|| !rig.spy.requests().is_empty());
            file.read_exact_at(&mut [0], 0).unwrap();
            assert!(!slow.is_finished());
            passed.store(true, SeqCst);
            slow.join().unwrap().unwrap();
        });
    }
}
