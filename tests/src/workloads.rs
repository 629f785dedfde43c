//! The logs, disks and command lines that several benchmarks use.

use std::fs::File;
use std::io::{BufWriter, Write};

use iolog::{Body, Complete, Content, Event, Extent, Flags, Header, Op, Sink, Start, Writer};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

use crate::outside::nbd_server;
use crate::scratch::Scratch;

/// The size of `disk.raw`.
pub const DISK_BYTES: u64 = 256 << 20;
/// Replays `log` on it.
pub const REPLAY: &str = "iolog replay log disk.raw --fill random --json";
/// The same with fio, which has been seen to spin for good.
pub const FIO: &str = "timeout -s KILL 120 fio --name=replay --thread --read_iolog=log";
/// Serves it, and records `log`.
pub const RECORD: &str = "iolog record disk.raw -o log --force --socket {}";
/// Work for fio.
pub const SMALL_WRITES: &str = "--rw=randwrite --bs=4k --iodepth=16";
/// Work for fio.
pub const LARGE_WRITES: &str = "--rw=write --bs=1M --iodepth=4";

/// A folder with a `disk.raw` that has no holes.
pub fn with_disk(parent: &str, iolog: &str) -> Scratch {
    let (scratch, mut bytes) = (Scratch::new(parent, iolog), vec![0; DISK_BYTES as usize]);
    Xoshiro256PlusPlus::seed_from_u64(2).fill_bytes(&mut bytes);
    scratch.write("disk.raw", bytes);
    File::open(scratch.path("disk.raw")).unwrap().sync_all().unwrap();
    scratch
}

/// A read or a write of 4 KiB.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Request {
    pub time_us: u64,
    pub is_read: bool,
    pub offset_bytes: u64,
}

/// Requests all over the disk, with Poisson arrivals.
pub fn random_requests(per_second: f64) -> impl Iterator<Item = Request> {
    let (mut rng, mut next_us) = (Xoshiro256PlusPlus::seed_from_u64(1), 1.0);
    std::iter::repeat_with(move || {
        let (is_read, offset_bytes) = (rng.random(), rng.random_range(0..DISK_BYTES / 4096) * 4096);
        let time_us = next_us as u64;
        next_us -= (1.0 - rng.random::<f64>()).ln() * 1e6 / per_second;
        Request { time_us, is_read, offset_bytes }
    })
}

/// Makes `log` of those, and returns when each is due, in seconds from the first.
pub fn write_fio_log(scratch: &Scratch, per_second: f64, count: usize) -> Vec<f64> {
    let line = |Request { time_us, is_read, offset_bytes }| {
        let op = if is_read { "read" } else { "write" };
        (time_us, format!("{time_us} disk.raw {op} {offset_bytes} 4096\n"))
    };
    let (times_us, lines): (Vec<_>, String) =
        random_requests(per_second).take(count).map(line).unzip();
    scratch.write("log", format!("fio version 3 iolog\n1 disk.raw add\n1 disk.raw open\n{lines}"));
    times_us.iter().map(|time_us| (time_us - times_us[0]) as f64 / 1e6).collect()
}

/// What fio says of its writes to a server, and the server's highest memory in MiB.
pub fn write_over_nbd(scratch: &Scratch, server: &str, work: &str) -> (serde_json::Value, f64) {
    scratch.write("log", "");
    let (uri, server) = nbd_server(scratch, server);
    let fio =
        format!("timeout -s KILL 60 fio --name=job --thread --ioengine=nbd --size={DISK_BYTES}");
    scratch.ok(&format!("{fio} --uri={uri} {work} --output=report --output-format=json"));
    (scratch.fio_job("report")["write"].take(), server.peak_mib())
}

/// Makes `log`: reads and writes of 4 KiB at random places on a disk of 1 GiB, with a flush now and then.
pub fn write_native_log(scratch: &Scratch, requests: u64) {
    const DEPTH: u64 = 8;
    let file = BufWriter::new(File::create(scratch.path("log")).unwrap());
    let mut writer = Writer::new(file, &Header::default()).unwrap();
    let (mut rng, mut time_ns) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for id in 0..requests + DEPTH {
        let extent = Extent::new(rng.random_range(0..1 << 18) * 4096, 4096);
        let op = match id % 100 {
            0 => Op::Flush,
            _ if rng.random() => Op::Read(extent),
            _ => Op::Write(extent),
        };
        let complete = id.checked_sub(DEPTH).map(|id| Body::Complete(Complete::new(id, Ok(()))));
        let start = Body::Start(Start::new(id, op, Flags::ASYNC, Content::None));
        for body in complete.into_iter().chain((id < requests).then_some(start)) {
            time_ns += rng.random_range(0..10_000);
            writer.write_event(&Event::new(Some(time_ns), body)).unwrap();
        }
    }
    writer.finish().unwrap();
}

/// Writes a request's lines, given its number, its time in microseconds and its sector.
pub type Lines = fn(u64, u64, u64) -> String;

/// A row of the MSR traces.
pub const MSR: Lines =
    |_, us, at| format!("{},hm,0,Write,{},4096,800", 128_166_000_000_000_000 + us * 10, at * 512);

/// Makes `text`, of writes all over 512 GiB.
pub fn write_text(scratch: &Scratch, header: &str, lines: Lines, requests: u64) {
    let mut out = BufWriter::new(File::create(scratch.path("text")).unwrap());
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    out.write_all(header.as_bytes()).unwrap();
    for number in 0..requests {
        writeln!(out, "{}", lines(number, number * 10, rng.random_range(0..1 << 27) * 8)).unwrap();
    }
    out.flush().unwrap();
}

/// Makes `text` and `trace`, its blktrace, with eight requests in flight.
pub fn write_blktrace(scratch: &Scratch, requests: u64) {
    write_text(scratch, "", MSR, requests);
    scratch.ok("iolog convert text trace --to blktrace --force");
}
