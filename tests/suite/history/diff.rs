//! `iolog diff`

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use iolog::{Disk, Extent, Flags, Logged, Logger, MemDisk, Payload};
use iolog_tests::outside::{has, nbd_server};
use iolog_tests::scratch::Scratch;
use rand::{Rng, RngExt};
use serde_json::{Value, json};

use crate::support::{jsonl, rng, scratch};

const DISK_BYTES: u64 = 8 << 30;
const BLOCK_BYTES: u64 = 4096;
/// Where the one write goes on which a fault shows.
const VICTIM_BYTES: u64 = (4 << 30) + (8 << 20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Drops,
    Strays,
    CutsOffset,
    CountsSectors,
    FlipsByte,
    SwallowsFlush,
    AnswersFlushEarly,
    ForgetsFua,
}

/// A write-back cache of whole blocks. It reads them to fill them, writes them in another order and joined,
/// turns zeros into write-zeroes, and has a flush stand in for FUA.
struct Cache<D> {
    below: D,
    shift_bytes: u64,
    fault: Option<Fault>,
    dirty: Mutex<BTreeMap<u64, Vec<u8>>>,
}

impl<D: Disk> Cache<D> {
    fn write_back(&self) -> io::Result<()> {
        let blocks = Vec::from_iter(std::mem::take(&mut *self.dirty.lock().unwrap()));
        for run in blocks.chunk_by(|a, b| a.0 + BLOCK_BYTES == b.0).rev() {
            let (mut at, mut data) =
                (run[0].0, Vec::from_iter(run.iter().flat_map(|block| block.1.clone())));
            match self.fault.filter(|_| at == VICTIM_BYTES) {
                Some(Fault::Drops) => continue,
                Some(Fault::Strays) => {
                    self.below.write_at(self.shift_bytes + (2 << 30), &[7; 4096], Flags::NONE)?
                }
                Some(Fault::CutsOffset) => at %= 1 << 32,
                Some(Fault::CountsSectors) => at /= 512,
                Some(Fault::FlipsByte) => data[5000] ^= 1,
                _ => {}
            }
            match iolog::sparse::is_zero(&data) {
                true => self.below.write_zeroes(
                    Extent::new(at + self.shift_bytes, data.len() as u64),
                    true,
                    Flags::NONE,
                )?,
                false => self.below.write_at(at + self.shift_bytes, &data, Flags::NONE)?,
            }
        }
        Ok(())
    }
}

impl<D: Disk> Disk for Cache<D> {
    fn size_bytes(&self) -> u64 {
        DISK_BYTES
    }

    fn read_at(&self, _: u64, _: &mut [u8], _: Flags) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> io::Result<()> {
        let extent = Extent::new(offset_bytes, data.len() as u64);
        for part in extent.blocks(BLOCK_BYTES) {
            let (block, mut dirty) = (
                Extent::new(part.offset_bytes / BLOCK_BYTES * BLOCK_BYTES, BLOCK_BYTES),
                self.dirty.lock().unwrap(),
            );
            let bytes = dirty.entry(block.offset_bytes).or_insert_with(|| {
                let mut bytes = vec![0; BLOCK_BYTES as usize];
                (part != block).then(|| {
                    self.below
                        .read_at(block.offset_bytes + self.shift_bytes, &mut bytes, Flags::NONE)
                        .unwrap()
                });
                bytes
            });
            bytes[part.within(block)].copy_from_slice(&data[part.within(extent)]);
        }
        match self.fault.filter(|_| offset_bytes == VICTIM_BYTES) {
            Some(Fault::ForgetsFua) => self.write_back(),
            _ if flags.fua => self.flush(Flags::NONE),
            _ => Ok(()),
        }
    }

    fn flush(&self, flags: Flags) -> io::Result<()> {
        let has_victim = self.dirty.lock().unwrap().contains_key(&VICTIM_BYTES);
        match self.fault.filter(|_| has_victim) {
            Some(Fault::SwallowsFlush) => self.write_back(),
            Some(Fault::AnswersFlushEarly) => Ok(()),
            _ => self.write_back().and_then(|()| self.below.flush(flags)),
        }
    }

    fn discard(&self, _: &[Extent], _: Flags) -> io::Result<()> {
        Ok(())
    }

    fn write_zeroes(&self, extent: Extent, _: bool, flags: Flags) -> io::Result<()> {
        self.write_at(extent.offset_bytes, &vec![0; extent.length_bytes as usize], flags)
    }

    fn resize(&self, _: u64, _: Flags) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Random requests within the second MiB, and then the victim, which is request 61 of the upper disk.
fn work(disk: &dyn Disk, seed: u64, unit_bytes: u64, victim: Option<Flags>) {
    let mut rng = rng(seed);
    for _ in 0..59 {
        let offset_bytes = (1 << 20) + rng.random_range(0..(128 << 10) / unit_bytes) * unit_bytes;
        let extent =
            Extent::new(offset_bytes, rng.random_range(1..=20_000 / unit_bytes) * unit_bytes);
        let (mut data, flags) =
            (vec![0; extent.length_bytes as usize], Flags::NONE.with_fua(rng.random_ratio(1, 8)));
        match rng.random_range(0..10) {
            0 => disk.flush(Flags::NONE),
            1 => disk.discard(&[extent], Flags::NONE),
            2 => disk.write_zeroes(extent, true, flags),
            3 => disk.write_at(offset_bytes, &data, flags),
            _ => (rng.fill_bytes(&mut data), disk.write_at(offset_bytes, &data, flags)).1,
        }
        .unwrap();
    }
    disk.flush(Flags::NONE).unwrap();
    if let Some(flags) = victim {
        let mut data = [0; 8192];
        rng.fill_bytes(&mut data);
        disk.write_at(VICTIM_BYTES, &data, flags).unwrap();
        (!flags.fua).then(|| disk.flush(Flags::NONE).unwrap());
    }
}

fn diff_of(
    scratch: &Scratch,
    fault: Option<Fault>,
    (seed, payload, is_one_log, shift_bytes): (u64, Payload, bool, u64),
) -> Value {
    let create = |name| {
        Logger::builder()
            .write_payload(payload)
            .read_payload(Payload::Digest)
            .overwrite(true)
            .create(scratch.path(name))
            .unwrap()
    };
    let (both, words) =
        (create("both"), if is_one_log { "both --between upper,lower" } else { "upper lower" });
    let [upper, lower] = ["upper", "lower"]
        .map(|name| if is_one_log { both.device(name).unwrap() } else { create(name) });
    let below = Logged::new(MemDisk::new(DISK_BYTES), lower);
    let disk = Logged::new(Cache { below, shift_bytes, fault, dirty: Mutex::default() }, upper);
    work(
        &disk,
        seed,
        if payload == Payload::Data { 1 } else { BLOCK_BYTES },
        Some(Flags::NONE.with_fua(fault == Some(Fault::ForgetsFua))),
    );
    disk.inner().write_back().unwrap();
    drop((disk, both));
    scratch
        .run(&format!("iolog diff {words} --shift {shift_bytes} --json"))
        .status(fault.is_some().into())
        .json()
}

fn settings() -> impl Iterator<Item = (u64, Payload, bool, u64)> {
    (0..).map(|seed| {
        (seed, [Payload::Data, Payload::Digest][seed as usize % 2], seed & 2 == 0, (seed & 4) << 14)
    })
}

#[test]
fn merging_reordering_padding_and_zeroing_are_no_findings() {
    let scratch = scratch();
    for setting in settings().take(64) {
        let diff = diff_of(&scratch, None, setting);
        assert!(
            diff["findings"] == json!([]) && diff["judged_bytes"].as_u64() > Some(50_000),
            "{setting:?}: {diff}"
        );
    }
}

#[test]
fn each_planted_fault_is_named_from_data_or_digests_in_one_log_or_two() {
    let scratch = scratch();
    for setting @ (_, payload, is_one_log, shift_bytes) in settings().take(8) {
        let flipped = if payload == Payload::Data {
            [VICTIM_BYTES + 5000, 1]
        } else {
            [VICTIM_BYTES + 4096, 4096]
        };
        let whole = [VICTIM_BYTES, 8192];
        for (fault, kind, [offset, length], landed) in [
            (Fault::Drops, "missing", whole, None),
            (Fault::Strays, "extra", [(2 << 30) + shift_bytes, 4096], None),
            (Fault::CutsOffset, "misplaced", whole, Some(8 << 20)),
            (Fault::CountsSectors, "misplaced", whole, Some(VICTIM_BYTES / 512)),
            (Fault::FlipsByte, "altered", flipped, None),
            (Fault::SwallowsFlush, "not-durable", whole, None),
            (Fault::AnswersFlushEarly, "not-durable", whole, None),
            (Fault::ForgetsFua, "not-durable", whole, None),
        ] {
            let diff = diff_of(&scratch, Some(fault), setting);
            let [found] = &diff["findings"].as_array().unwrap()[..] else {
                panic!("{fault:?}, {setting:?}: {diff}")
            };
            assert_eq!(
                json!([found["kind"], found["offset"], found["length"]]),
                json!([kind, offset, length]),
                "{fault:?}, {setting:?}"
            );
            assert!(
                is_one_log || fault == Fault::Strays || found["requests"] == json!([61]),
                "{found}"
            );
            assert!(
                landed.is_none_or(|landed| found["other_offset"] == landed + shift_bytes),
                "{found}"
            );
            let is_told = found["message"].as_str().unwrap().contains("cut to 32 bits");
            assert_eq!(is_told, fault == Fault::CutsOffset && shift_bytes == 0, "{found}");
        }
    }
}

#[test]
fn real_layers_give_no_findings() {
    if !has(&["qemu-nbd", "nbdkit"]) {
        return;
    }
    for (layer, shift_bytes) in [
        ("qemu-nbd -t -f raw -k {} --detect-zeroes=on LOWER", 0),
        ("qemu-nbd -t -f raw -k {} --discard=unmap --offset=32256 LOWER", 32256),
        ("nbdkit -f -U {} --filter=blocksize nbd uri=LOWER minblock=4096 maxdata=8192", 0),
    ] {
        for seed in 0..3 {
            let scratch = scratch();
            scratch.write("disk.raw", vec![seed as u8; 2 << 20]);
            let (lower, lower_uri) =
                crate::record::commands::serve(&scratch, "-o lower.log --socket lower.sock");
            let (uri, server) = nbd_server(&scratch, &layer.replace("LOWER", &lower_uri));
            let logger = Logger::builder()
                .write_payload(Payload::Data)
                .create(scratch.path("upper.log"))
                .unwrap();
            work(
                &Logged::new(crate::record::commands::connect(&uri), logger),
                seed,
                if layer.starts_with("qemu") { 512 } else { 1 },
                None,
            );
            drop(server);
            crate::record::commands::stop(lower).status(0);
            let diff = scratch
                .ok(&format!("iolog diff upper.log lower.log --shift {shift_bytes} --json"))
                .json();
            assert!(diff["judged_bytes"].as_u64() > Some(50_000), "{layer}: {diff}");
            if shift_bytes > 0 {
                scratch
                    .run("iolog diff upper.log lower.log")
                    .status(1)
                    .says("moved by 32256 bytes");
            }
        }
    }
}

#[test]
fn failures_races_and_stale_data_are_told_apart() {
    let scratch = scratch();
    let write = |id, data| format!(r#"start {id} write offset=0 data="{data}";"#);
    let done = |id, data| format!("{} complete {id};", write(id, data));
    let (a, b) = ("YQ==", "Yg==");
    for (upper, lower, kinds) in [
        (done(1, a), write(1, a) + "complete 1 error=5", json!(["missing"])),
        (done(1, a), write(1, a) + "complete 1 error=5;" + &done(2, a), json!([])),
        (write(1, a) + "complete 1 error=5", done(1, b), json!([])),
        (
            write(1, a) + &write(2, b) + "complete 1; complete 2",
            done(1, b) + &done(2, a),
            json!([]),
        ),
        (done(1, a) + &done(2, b), done(1, a), json!(["missing"])),
        (done(1, a) + &done(2, b), done(1, b) + &done(2, a), json!(["extra"])),
        (done(1, a) + &done(2, b), done(1, b), json!([])),
    ] {
        scratch.write("upper", jsonl(&upper));
        scratch.write("lower", jsonl(&lower));
        let diff = scratch.run("iolog diff upper lower --json").json();
        assert_eq!(
            Value::from_iter(
                diff["findings"].as_array().unwrap().iter().map(|found| found["kind"].clone())
            ),
            kinds,
            "{upper}\n{lower}"
        );
    }
    scratch.write("gap", jsonl(&(done(1, a) + "gap")));
    scratch.ok("iolog convert upper bare --payloads none");
    for (words, cause) in [
        ("upper gap", "the lower log: there is a gap"),
        ("bare lower", "neither the data nor digests"),
        ("upper --between a,b", "no disk \"a\""),
    ] {
        scratch.run(&format!("iolog diff {words}")).status(2).says(cause);
    }
}

#[test]
fn a_write_that_is_overwritten_during_its_flush_must_be_durable_all_the_same() {
    let scratch = scratch();
    let write =
        |id, device, data| format!(r#"start {id} write device="{device}" offset=0 data="{data}";"#);
    let flush = |id, device| format!(r#"start {id} flush device="{device}";"#);
    let below = |id, data| {
        format!("{} complete {id}; {} complete 1{id};", write(id, "l", data), flush(10 + id, "l"))
    };
    for (in_time, kinds) in [
        (String::new(), json!(["not-durable"])),
        (below(4, "YQ=="), json!([])),
        (below(4, "Yg=="), json!([])),
    ] {
        let (first, second) =
            (write(1, "u", "YQ==") + "complete 1;" + &flush(2, "u"), write(3, "u", "Yg=="));
        let events =
            format!("{first} {second} {in_time} complete 2; {} complete 3", below(5, "Yg=="));
        scratch.write("log", jsonl(&format!(r#"device name="u"; device name="l"; {events}"#)));
        let diff = scratch.run("iolog diff log --between u,l --json").json();
        assert_eq!(
            Value::from_iter(
                diff["findings"].as_array().unwrap().iter().map(|found| found["kind"].clone())
            ),
            kinds,
            "{in_time}"
        );
    }
}

#[test]
fn a_layer_that_passes_everything_on_gives_no_findings_however_requests_interleave() {
    for seed in 0..300 {
        let (out, mut rng) = (crate::support::SharedBytes::default(), rng(seed));
        let logger = Logger::builder()
            .mode(iolog::Mode::Memory)
            .write_payload(Payload::Data)
            .writer(out.clone())
            .unwrap();
        let disks = ["upper", "lower"].map(|name| logger.device(name).unwrap());
        // Each is started above and below, and then completed below and above.
        let (mut running, mut left) = (Vec::new(), 60_u8);
        while left > 0 || !running.is_empty() {
            if left > 0 && running.len() < 4 {
                let extent =
                    [Extent::new(rng.random_range(0..16) * 256, rng.random_range(1..6) * 256)];
                let status = if rng.random_ratio(1, 20) { Err(iolog::Errno::EIO) } else { Ok(()) };
                running.push((rng.random_range(0..10), extent, left, status, Vec::new(), 0));
                left -= 1;
            }
            let place = rng.random_range(0..running.len());
            let (kind, extent, byte, status, tokens, steps) = &mut running[place];
            let data = vec![*byte; extent[0].length_bytes as usize];
            let request = match kind {
                0..3 => iolog::Request::flush(),
                3 => iolog::Request::discard(extent),
                _ => iolog::Request::write(extent[0].offset_bytes, &data)
                    .flags(Flags::NONE.with_fua(*kind == 4)),
            };
            match *steps {
                0 | 1 => tokens.push(disks[*steps].start(request)),
                _ => {
                    logger.complete(tokens.pop().unwrap(), if *kind < 3 { Ok(()) } else { *status })
                }
            }
            *steps += 1;
            running.retain(|request| request.5 < 4);
        }
        logger.close().unwrap();
        let diff = iolog_analysis::Diff::of_devices(
            &mut iolog::Reader::new(&out.bytes()[..]).unwrap(),
            ["upper", "lower"],
            0,
        )
        .unwrap();
        assert!(diff.findings.is_empty() && diff.judged_bytes > 0, "seed {seed}: {diff:?}");
    }
}
