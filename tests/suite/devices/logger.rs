//! One logger for several disks and many threads.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use iolog::{Body, Disk, Flags, Logged, Logger, MemDisk, Mode, Payload, Reader, Request, Source};

use crate::support::SharedBytes;

#[test]
fn order_is_the_truth_across_threads_and_disks() {
    const THREADS: usize = 6;
    const REQUESTS: u64 = 5000;
    for (mode, buffer_bytes) in
        [(Mode::Background, 16 << 20), (Mode::Background, 32 << 10), (Mode::Direct, 1)]
    {
        let out = SharedBytes::default();
        let builder =
            Logger::builder().mode(mode).buffer_bytes(buffer_bytes).write_payload(Payload::Data);
        let logger = builder.writer(out.clone()).unwrap();
        let disks = ["a", "b", "c"].map(|name| logger.device(name).unwrap());
        // Each write's data is how many requests of each thread were known to have ended before it began.
        let ended: [AtomicU64; THREADS] = Default::default();
        let work = |thread: usize| {
            for count in 1..=REQUESTS {
                let seen = ended.each_ref().map(|count| count.load(Acquire).to_le_bytes());
                let (disk, flags) =
                    (&disks[(thread + count as usize) % 3], Flags::ASYNC.with_queue(thread as u32));
                let token = disk.start(Request::write(count, seen.as_flattened()).flags(flags));
                match count % 64 {
                    0 => disk.mark("takes the lock").unwrap(),
                    1..8 => std::thread::yield_now(),
                    _ => {}
                }
                disk.complete(token, Ok(()));
                ended[thread].store(count, Release);
            }
        };
        std::thread::scope(|scope| {
            (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread)))
        });
        logger.close().unwrap();

        let log = out.bytes();
        let (mut reader, mut names) = (Reader::new(&log[..]).unwrap(), Vec::new());
        let (mut threads, mut logged, mut latest_ns) = (HashMap::new(), [0; THREADS], None);
        while let Some(event) = reader.next_event().unwrap() {
            assert!(std::mem::replace(&mut latest_ns, event.time_ns) <= event.time_ns);
            match (event.body, event.content()) {
                (Body::Start(start), iolog::Content::Data(data)) => {
                    let seen = data.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
                    assert!(seen.zip(logged).all(|(seen, logged)| seen <= logged), "{event:?}");
                    let (thread, count) =
                        (start.flags.queue as usize, start.op.extents()[0].offset_bytes);
                    assert_eq!(
                        names[start.flags.device as usize],
                        ["a", "b", "c"][(thread + count as usize) % 3]
                    );
                    threads.insert(start.id, thread);
                }
                (Body::Complete(complete), _) => logged[threads[&complete.id]] += 1,
                (Body::Device(device), _) => names.push(device.name.clone()),
                (body, _) => assert!(matches!(body, Body::Mark(_)), "{body:?}"),
            }
        }
        assert_eq!(logged, [REQUESTS; THREADS]);
    }
}

#[test]
fn a_second_disk_without_a_device_is_reported() {
    for (second_bytes, is_proof) in [(512, false), (1024, true)] {
        let scratch = crate::support::scratch();
        let logger = Logger::builder().create(scratch.path("log")).unwrap();
        let disks = [512, second_bytes]
            .map(|size_bytes| Logged::new(MemDisk::new(size_bytes), logger.clone()));
        disks[1].flush(Flags::NONE).unwrap();
        assert_eq!(logger.close().is_err(), is_proof);
        scratch.ok("iolog lint log").says("give each its own with Logger::device");
    }
}

#[test]
fn named_and_unnamed_disks_do_not_mix() {
    let named = Logger::builder().writer(std::io::sink()).unwrap();
    named.device("a").unwrap();
    assert!(named.device("a").is_err() && named.device("").is_err());
    assert_eq!(named.start(Request::flush()).id(), None);
    assert!(named.close().unwrap_err().to_string().contains("for none of them"));

    let unnamed = Logger::builder().writer(std::io::sink()).unwrap();
    unnamed.complete(unnamed.start(Request::flush()), Ok(()));
    assert!(unnamed.device("a").unwrap_err().to_string().contains("a disk that has no name"));
}

fn sizes(scratch: &iolog_tests::scratch::Scratch) -> String {
    let info = scratch.ok("iolog info log --json").json();
    let disks = info["devices"].as_array().unwrap().iter();
    Vec::from_iter(disks.map(|disk| format!("{}={}", disk["name"], disk["disk_size"]))).join(" ")
}

#[test]
fn what_the_builder_was_told_is_of_the_first_disk_added_and_not_the_first_used() {
    let scratch = crate::support::scratch();
    let logger = Logger::builder().disk_size_bytes(512).create(scratch.path("log")).unwrap();
    let [_first, second] = ["a", "b"].map(|name| logger.device(name).unwrap());
    second.complete(second.start(Request::flush()), Ok(()));
    logger.close().unwrap();
    assert_eq!(sizes(&scratch), r#""a"=512 "b"=null"#);
}

#[test]
fn a_disk_added_after_a_mark_has_its_own_size_in_later_segments() {
    let scratch = crate::support::scratch();
    let builder = Logger::builder().mode(Mode::Direct).disk_size_bytes(512).rotate(1024, 2);
    let logger = builder.create(scratch.path("log")).unwrap();
    logger.mark("early").unwrap();
    let disks =
        ["a", "b"].map(|name| Logged::new(MemDisk::new(4096), logger.device(name).unwrap()));
    (0..100).for_each(|_| disks[0].flush(Flags::NONE).unwrap());
    logger.close().unwrap();
    assert_eq!(sizes(&scratch), r#""a"=4096 "b"=4096"#);
}
