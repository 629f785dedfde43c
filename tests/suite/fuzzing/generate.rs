//! `iolog generate`

use std::collections::HashMap;

use iolog::{Body, Extent, Payload, Source};
use iolog_replay::{Offsets, Recipe};
use iolog_tests::outside::has;

use crate::support::scratch;

const MIXED: &str = "--requests 3000 --size 1M --mix read=5,write=4,flush,discard,write_zeroes --lengths 512=3,4k,64k --offsets zipf --rate 20000 --depth 8";

/// Each start's time and range, and the most requests that were in flight.
fn starts(recipe: Recipe) -> (Vec<(u64, Extent)>, u64) {
    let mut generator = recipe.payloads(Payload::None, Payload::None).generate().unwrap();
    let (mut starts, mut depth, mut deepest) = (Vec::new(), 0, 0);
    while let Some(event) = generator.next_event().unwrap() {
        depth = if let Body::Start(start) = event.body {
            starts.push((event.time_ns.unwrap(), start.op.extents()[0]));
            depth + 1
        } else {
            depth - 1
        };
        deepest = deepest.max(depth);
    }
    assert_eq!((depth, generator.end()), (0, Some(iolog::End::Clean)));
    (starts, deepest)
}

#[test]
fn the_same_seed_gives_the_same_log_in_every_release() {
    let scratch = scratch();
    for (name, seed) in [("a", 7), ("b", 8)] {
        scratch.ok(&format!("iolog generate -o {name} --seed {seed} {MIXED}"));
    }
    assert_eq!(
        scratch.sha256("a"),
        "7abc2abd6a85a616798d02b4d6a3c91b024d5aa8d34b2536553f90b2e2aab44b"
    );
    assert_ne!(scratch.sha256("b"), scratch.sha256("a"));
}

#[test]
fn it_has_the_mix_and_replays_without_a_race_or_a_mismatch() {
    let scratch = scratch();
    for reads in ["digest", "data"] {
        scratch.ok(&format!("iolog generate -o log --force --reads {reads} {MIXED}"));
        let summary =
            scratch.ok(&format!("iolog replay log {reads}.raw --speed max --json")).json();
        assert_eq!([&summary["requests"], &summary["races"], &summary["mismatches"]], [3000, 0, 0]);
        assert!(summary["verified_reads"].as_u64() > Some(800), "{summary}");
        for (op, expected) in [
            ("read", 1250),
            ("write", 1000),
            ("flush", 250),
            ("discard", 250),
            ("write_zeroes", 250),
        ] {
            assert!(
                summary["operations"][op]["count"].as_u64().unwrap().abs_diff(expected) < 80,
                "{summary}"
            );
        }
    }
    for (flags, cause) in [
        ("--mix resize", "resize"),
        ("--mix read=0", "weight"),
        ("--size 1k", "fit the disk"),
        ("--rate 1e6", "raise the depth"),
        ("--offsets zipf:nan", "exponent"),
    ] {
        scratch.run(&format!("iolog generate -o bad {flags}")).status(2).says(cause);
    }
}

#[test]
fn offsets_rate_and_depth_are_as_asked() {
    let recipe = Recipe::new(1).requests(100_000).size_bytes(1000 * 4096);
    let (sequential, deepest) = starts(recipe.clone().offsets(Offsets::Sequential).depth(5));
    assert!(
        deepest == 5
            && sequential.len() == 100_000
            && sequential
                .iter()
                .zip(0..)
                .all(|(start, index)| start.1 == Extent::new(index % 1000 * 4096, 4096))
    );

    let counts = |recipe| {
        let mut counts = HashMap::new();
        starts(recipe).0.iter().for_each(|start| *counts.entry(start.1).or_insert(0.0) += 1.0);
        let mut counts: Vec<f64> = counts.into_values().collect();
        counts.sort_by(|a, b| b.total_cmp(a));
        counts
    };
    let uniform = counts(recipe.clone());
    assert!(uniform.len() == 1000 && uniform[0] < 150.0 && uniform[999] > 55.0);
    for exponent in [0.7, 1.0, 1.5] {
        let weight = |rank: i32| f64::from(rank).powf(-exponent);
        let (found, total) = (
            counts(recipe.clone().offsets(Offsets::Zipf { exponent })),
            (1..=1000).map(weight).sum::<f64>(),
        );
        assert!(
            (1..=4)
                .all(|rank| (found[rank as usize - 1] / (1e5 * weight(rank) / total) - 1.0).abs()
                    < 0.08),
            "{exponent}: {:?}",
            &found[..4]
        );
    }
    let (paced, _) = starts(recipe.per_second(Some(5000.0)).depth(32));
    assert!(paced.last().unwrap().0.abs_diff(20_000_000_000) < 300_000_000);
}

#[test]
fn any_length_streams_in_flat_memory() {
    if !has(&["time"]) {
        return;
    }
    let scratch = scratch();
    let peak_kib = |requests: u32| {
        scratch.ok(&format!("time -f %M -o peak iolog generate -o /dev/null --requests {requests} --size 1M --lengths 512 --depth 8"));
        String::from_utf8(scratch.read("peak")).unwrap().trim().parse::<u64>().unwrap()
    };
    assert!(peak_kib(1_000_000) < peak_kib(50_000) + 2048);
}
