//! What each mode of the logger promises.

use std::cell::Cell;
use std::io::IoSlice;
use std::os::unix::fs::PermissionsExt;

use iolog::{
    Body, Buffer, Complete, Completion, Compression, Content, Context, DigestBlock, End, Errno,
    Event, Exit, ExitStatus, Extent, Flags, Gap, Logger, Mode, Op, Payload, Reader, Request,
    Source, Start, Token,
};
use iolog_tests::scratch::wait_for;
use rand::{Rng, RngExt};

use crate::support::{SharedBytes, describe, describe_all, events_of, rng, scratch};

pub(crate) const MODES: [Mode; 4] = [Mode::Direct, Mode::Memory, Mode::Background, Mode::Ring];
const PAYLOADS: [Payload; 3] = [Payload::None, Payload::Digest, Payload::Data];

/// Hands `data` over in one of the three ways.
fn with_buffer<T>(data: &[u8], way: u32, then: impl FnOnce(Buffer<'_>) -> T) -> T {
    let parts: Vec<_> = data.chunks(700).map(IoSlice::new).collect();
    let fill = |target: &mut [u8]| target.copy_from_slice(data);
    then(
        [data.into(), Buffer::vectored(&parts), Buffer::callback(data.len() as u64, &fill)]
            [way as usize],
    )
}

/// Tells `logger` of random events, and returns what a reader must then give.
pub(crate) fn log_random_events(
    logger: &Logger,
    seed: u64,
    count: usize,
    max_bytes: usize,
) -> Vec<String> {
    let (mut rng, header) = (rng(seed), logger.header());
    let (mut expected, mut open) = (Vec::new(), Vec::<(Token, Option<Extent>)>::new());
    for _ in 0..count {
        let mut data = vec![
            0;
            [0, 512, rng.random_range(0..max_bytes)][rng.random_range(0..3)]
                .min(max_bytes)
        ];
        match rng.random_range(0..4) {
            0 => {}
            1 => data.fill(rng.random()),
            _ => rng.fill_bytes(&mut data),
        }
        let offset = (rng.random::<u64>() >> rng.random_range(0..64)).min(u64::MAX - (1 << 20))
            & (u64::MAX << rng.random_range(0..14));
        let (extent, way) = (Extent::new(offset, data.len() as u64), rng.random_range(0..3));
        let mut digests = Vec::new();
        let mut kept = |setting, offset, length: usize| match setting {
            Payload::None => Content::None,
            Payload::Data => Content::Data(&data[..length]),
            _ => {
                digests.extend(header.digest_block.digests(offset, &data[..length]));
                Content::Digests(&[])
            }
        };
        let (ranges, mut context, name) =
            (vec![extent; rng.random_range(0..4)], Context::default(), format!("mark é {offset}"));
        let mut body = match rng.random_range(0..20) {
            0..8 if !open.is_empty() => {
                let (token, read) = open.swap_remove(rng.random_range(0..open.len()));
                let mut complete = Complete::new(
                    token.id().unwrap(),
                    Errno::new(rng.random_range(0..2) * 5).map_or(Ok(()), Err),
                );
                if let Some(read) = read.filter(|_| complete.status.is_ok()) {
                    let length = data.len().min(read.length_bytes as usize);
                    complete.transferred_bytes =
                        Some(length as u64).filter(|&length| length < read.length_bytes);
                    complete.content = kept(header.read_payload, read.offset_bytes, length);
                    with_buffer(&data[..length], way, |data| {
                        logger.complete_with(token, Completion::read(data))
                    });
                } else {
                    complete.foreign_status = Some(rng.random::<i64>() >> rng.random_range(0..64));
                    logger.complete_with(
                        token,
                        Completion::new(complete.status)
                            .foreign_status(complete.foreign_status.unwrap()),
                    );
                }
                Body::Complete(complete)
            }
            8 => logger.mark(&name).map(|()| Body::Mark(&name)).unwrap(),
            9 => {
                (context.pid, context.name) = (Some(rng.random()), Some(name.clone()));
                context.id = logger.context(context.clone());
                Body::Context(&context)
            }
            10 => {
                let exit = Exit::new(
                    rng.random(),
                    [ExitStatus::Code(3), ExitStatus::Signal(9), ExitStatus::Unknown][way as usize],
                );
                logger.exit(exit);
                Body::Exit(exit)
            }
            _ => {
                let zeroes = Op::WriteZeroes { extent, may_unmap: rng.random() };
                let ops = [
                    Op::Read(extent),
                    Op::Write(extent),
                    Op::Flush,
                    Op::Discard(&ranges),
                    zeroes,
                    Op::Resize { size_bytes: offset },
                ];
                let op = ops[rng.random_range(0..9) % 6];
                let mut flags = Flags::NONE
                    .with_fua(rng.random())
                    .with_queue(rng.random::<u32>() * rng.random_range(0..2));
                (flags.asynchronous, flags.writeback, flags.origin) =
                    (rng.random(), way == 1, (way == 2).then(|| rng.random()));
                let (token, content) = match op {
                    Op::Write(_) => (
                        with_buffer(&data, way, |data| {
                            logger.start(Request::write(offset, data).flags(flags))
                        }),
                        kept(header.write_payload, offset, data.len()),
                    ),
                    _ => (logger.start(Request::new(op).flags(flags)), Content::None),
                };
                let start = Start::new(token.id().unwrap(), op, flags, content);
                open.push((token, matches!(op, Op::Read(_)).then_some(extent)));
                Body::Start(start)
            }
        };
        if let Body::Start(Start { content: Content::Digests(kept), .. })
        | Body::Complete(Complete { content: Content::Digests(kept), .. }) = &mut body
        {
            *kept = &digests;
        }
        expected.push(describe(&Event::new(None, body)));
    }
    // They stay unfinished, which dropped tokens would not.
    std::mem::forget(open);
    expected
}

#[test]
fn any_events_survive_in_every_mode() {
    for seed in 0..72 {
        let (out, pick) = (SharedBytes::default(), seed as usize);
        let logger = Logger::builder()
            .mode(MODES[pick % 4])
            .read_payload(PAYLOADS[pick / 4 % 3])
            .write_payload(PAYLOADS[pick / 12 % 3])
            .compression([Compression::None, Compression::Lz4][pick / 36])
            .digest_block(DigestBlock::new(512 << (seed % 5)).unwrap())
            .metadata("seed", seed.to_string())
            .writer(out.clone())
            .unwrap();
        let (expected, header) = (log_random_events(&logger, seed, 500, 9000), logger.header());
        drop(logger);
        let log = out.bytes();
        let mut reader = Reader::new(&log[..]).unwrap();
        assert_eq!(*reader.header(), header);
        assert!(describe_all(&mut reader).unwrap() == expected, "seed {seed}");
        assert_eq!(reader.end(), Some(End::Clean));
    }
}

#[test]
fn eight_threads_give_exactly_800_000_pairs() {
    let scratch = scratch();
    for mode in MODES {
        let path = scratch.path(mode.name());
        let buffer_bytes = if mode == Mode::Ring { 64 << 20 } else { 256 << 10 };
        let logger = Logger::builder().mode(mode).buffer_bytes(buffer_bytes).create(&path).unwrap();
        std::thread::scope(|scope| {
            for queue in 0..8 {
                let logger = &logger;
                scope.spawn(move || {
                    for block in 0..100_000 {
                        let token = logger.start(
                            Request::read(block * 4096, 4096).flags(Flags::NONE.with_queue(queue)),
                        );
                        logger.complete(token, Ok(()));
                    }
                });
            }
        });
        logger.close().unwrap();
        let (mut reader, mut next_block, mut pairs, mut time_ns) =
            (Reader::open(&path).unwrap(), [0; 8], 0, Some(0));
        while let Some(event) = reader.next_event().unwrap() {
            assert!(std::mem::replace(&mut time_ns, event.time_ns) <= event.time_ns);
            match event.body {
                Body::Start(start) => {
                    let block = &mut next_block[start.flags.queue as usize];
                    assert_eq!(start.op, Op::Read(Extent::new(*block * 4096, 4096)));
                    *block += 1;
                }
                _ => pairs += u64::from(event.duration_ns().is_some()),
            }
        }
        assert_eq!((pairs, next_block), (800_000, [100_000; 8]), "{mode}");
    }
}

#[test]
fn each_mode_writes_when_it_says() {
    let scratch = scratch();
    for mode in MODES {
        let logger = Logger::builder().mode(mode).create(scratch.path(mode.name())).unwrap();
        let in_file = || events_of(&scratch.read(mode.name())).len();
        let _unfinished = logger.start(Request::flush());
        match mode {
            Mode::Direct => assert_eq!(in_file(), 1),
            Mode::Background => wait_for("the writer thread", || in_file() == 1),
            _ => {
                std::thread::sleep(std::time::Duration::from_millis(150));
                assert_eq!(in_file(), 0);
            }
        }
        logger.commit().unwrap();
        assert_eq!(in_file(), 1);
        drop(logger);
        let info = scratch.ok(&format!("iolog info {mode} --json")).json();
        assert_eq!(
            (&info["unfinished"], &info["end"], &info["mode"]),
            (&1.into(), &"clean".into(), &mode.name().into())
        );
    }
    assert_eq!(scratch.names().len(), 4, "a ring with nothing new is not saved again");
}

#[test]
fn a_ring_saves_its_newest_events_after_a_gap_and_never_over_an_earlier_save() {
    let scratch = scratch();
    scratch.write("ring.2", "someone else's");
    let logger = Logger::builder()
        .mode(Mode::Ring)
        .buffer_bytes(64 << 10)
        .write_payload(Payload::Data)
        .create(scratch.path("ring"))
        .unwrap();
    let origins = [10, 11].map(|pid| {
        let mut context = Context::default();
        context.pid = Some(pid);
        logger.context(context)
    });
    logger.exit(Exit::new(10, ExitStatus::Code(0)));
    let write = |number: u64| {
        logger.complete(
            logger.start(
                Request::write(number, &[1; 1000]).flags(Flags::NONE.with_origin(Some(origins[1]))),
            ),
            Ok(()),
        )
    };
    (0..1000).for_each(write);
    logger.commit().unwrap();
    let first = scratch.read("ring");
    (1000..1010).for_each(write);
    logger.close().unwrap();

    assert_eq!(logger.last_save(), Some(scratch.path("ring.3")));
    assert_eq!((scratch.read("ring"), scratch.read("ring.2")), (first, b"someone else's".to_vec()));
    for (name, total) in [("ring", 2003), ("ring.3", 2023)] {
        let (log, events) = (scratch.read(name), events_of(&scratch.read(name)));
        assert!((56 << 10..68 << 10).contains(&log.len()), "{}", log.len());
        let lost = total - (events.len() as u64 - 2);
        assert_eq!(events[0], format!("{:?}", Body::Gap(Gap::new(Some(lost)))));
        assert!(
            events[1].contains("pid: Some(11)") && !events[2].contains("Context"),
            "{:?}",
            &events[1..3]
        );
        scratch.ok(&format!("iolog check {name}"));
    }
}

#[test]
fn a_callback_is_not_called_when_payloads_are_off() {
    for (payload, expected_calls) in [(Payload::None, 0), (Payload::Digest, 2), (Payload::Data, 2)]
    {
        let logger = Logger::builder()
            .read_payload(payload)
            .write_payload(payload)
            .writer(std::io::sink())
            .unwrap();
        let calls = Cell::new(0);
        // It may use the logger, since no lock is held.
        let fill = |_: &mut [u8]| (calls.set(calls.get() + 1), logger.mark("inside").unwrap()).0;
        logger.complete(logger.start(Request::write(0, Buffer::callback(9, &fill))), Ok(()));
        logger.complete_with(
            logger.start(Request::read(0, 9)),
            Completion::read(Buffer::callback(9, &fill)),
        );
        assert_eq!(calls.get(), expected_calls);
    }
}

#[test]
fn a_request_takes_at_most_16_bytes_and_zeros_take_none() {
    let (out, mut rng) = (SharedBytes::default(), rng(1));
    let logger = Logger::builder().write_payload(Payload::Data).writer(out.clone()).unwrap();
    for _ in 0..100_000 {
        logger.complete(
            logger.start(Request::read(rng.random_range(0..1 << 28) * 4096, 4096)),
            Ok(()),
        );
    }
    logger.complete(logger.start(Request::write(0, &vec![0; 64 << 20])), Ok(()));
    logger.close().unwrap();
    assert!(out.bytes().len() <= 16 * 100_000, "{}", out.bytes().len());
}

#[test]
fn a_log_with_payloads_is_private_and_none_is_overwritten_unasked() {
    let scratch = scratch();
    let (path, builder) = (scratch.path("log"), Logger::builder().write_payload(Payload::Data));
    scratch.write("log", "evidence");
    assert!(builder.clone().create(&path).unwrap_err().to_string().contains("exists"));
    assert_eq!(scratch.read("log"), b"evidence");
    builder.overwrite(true).create(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
