//! The fuzz harness beside the backend that it drives: random workloads of 32 requests on `MemDisk`.
//!
//! Name parts to run only those: speed, growth.

use std::time::Instant;

use iolog::{Body, Content, Disk, MemDisk, Op, Reader, Source};
use iolog_replay::fuzz::{Settings, Workload};
use iolog_tests::figures::{Goal, is_benchmark, is_chosen, medians, report};
use iolog_tests::growth::{asked_size, own_cost, report_growth};
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const WORKLOADS: u64 = 20_000;

/// The time that `MemDisk` itself takes for a workload's requests, closing reads included.
fn backend_seconds(workload: &Workload, settings: &Settings, buffer: &mut [u8]) -> f64 {
    let mut log = Vec::new();
    workload.write_log(settings, &mut log).unwrap();
    let (mut reader, disk, mut seconds) =
        (Reader::new(&log[..]).unwrap(), MemDisk::new(settings.size_bytes()), 0.0);
    while let Some(event) = reader.next_event().unwrap() {
        let (Body::Start(start), began) = (event.body, Instant::now()) else { continue };
        match (start.op, start.content) {
            (Op::Write(extent), Content::Data(data)) => {
                disk.write_at(extent.offset_bytes, data, start.flags)
            }
            (Op::Read(extent), _) => disk.read_at(
                extent.offset_bytes,
                &mut buffer[..extent.length_bytes as usize],
                start.flags,
            ),
            (op, _) => disk.discard(op.extents(), start.flags),
        }
        .unwrap();
        seconds += began.elapsed().as_secs_f64();
    }
    seconds
}

fn workloads(count: u64) -> impl Iterator<Item = Workload> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    (0..count).map(move |_| Workload::from_bytes(&rng.random::<[u8; 32 * 8]>()))
}

fn check(workload: &Workload, settings: &Settings) {
    workload.check(settings, &MemDisk::new(settings.size_bytes())).unwrap();
}

fn speed(settings: &Settings) {
    let (workloads, mut buffer) = (Vec::from_iter(workloads(WORKLOADS)), vec![0; 1 << 20]);
    let [whole_s, backend_s] = medians(|| {
        let began = Instant::now();
        workloads.iter().for_each(|workload| check(workload, settings));
        [
            began.elapsed().as_secs_f64(),
            workloads.iter().map(|workload| backend_seconds(workload, settings, &mut buffer)).sum(),
        ]
    });
    let detail = format!("{:.1} times the time of MemDisk's own calls", whole_s / backend_s);
    report(
        "workloads of 32 requests a second",
        WORKLOADS as f64 / whole_s,
        Goal::AtLeast(20_000.0),
        &detail,
    );
}

fn main() {
    let settings = Settings::default();
    if let Some(count) = asked_size() {
        return workloads(count).for_each(|workload| check(&workload, &settings));
    }
    if is_benchmark() && is_chosen("speed") {
        speed(&settings);
    }
    if is_benchmark() && is_chosen("growth") && has(&["time"]) {
        let scratch = Scratch::new(std::env::temp_dir(), env!("CARGO_BIN_EXE_iolog-under-test"));
        let costs = [WORKLOADS, 10 * WORKLOADS].map(|count| own_cost(&scratch, count));
        report_growth("fuzz workloads", costs, 1.5);
    }
}
