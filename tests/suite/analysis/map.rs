//! `map` and `blame` agree with a byte-by-byte model, and say what they cannot know.

use iolog::{Body, Durability, Extent, OpKind, Point, Promise, Reader, Source, Window};
use iolog_analysis::{Blame, DiskMap, State};
use iolog_tests::history::{History, Shape};
use serde_json::{Value, json};

use crate::support::{jsonl, scratch};

type Model = (Vec<Option<(State, Option<bool>)>>, Vec<(u64, Option<bool>)>);

/// The state of each byte after event `until`, and the requests that name byte 7.
fn model(log: &[u8], size_bytes: usize, until: u64) -> Model {
    let (mut reader, mut durability) = (Reader::new(log).unwrap(), Durability::default());
    let mut requests = Vec::new();
    while let Some(event) = reader.next_event().unwrap().filter(|event| event.number <= until) {
        let promise = durability.observe(&event).unwrap_or(Promise::Never);
        match event.body {
            Body::Start(start) => {
                let extents = start.op.extents().to_vec();
                requests.push((start.op.kind(), extents.clone(), extents, None));
            }
            Body::Complete(complete) if complete.status.is_ok() => {
                let request = &mut requests[complete.id as usize];
                request.2 = complete.extent().map_or(request.1.clone(), |moved| vec![moved]);
                request.3 = Some(promise);
            }
            _ => {}
        }
    }
    let (mut bytes, mut history) = (vec![None; size_bytes], Vec::new());
    for (id, (kind, named, moved, promise)) in (0..).zip(requests) {
        let durable = kind.is_change().then(|| promise.is_some_and(|it| durability.is_durable(it)));
        if named.iter().any(|extent| extent.overlap(Extent::new(7, 1)).is_some()) {
            history.push((id, durable));
        }
        for at in moved.iter().flat_map(|extent| extent.within(Extent::ALL)) {
            bytes[at] = match kind {
                OpKind::Read => bytes[at].or(promise.map(|_| (State::Read, None))),
                OpKind::Write => Some((State::Written, durable)),
                OpKind::Discard => Some((State::Discarded, durable)),
                _ => Some((State::Zeroed, durable)),
            };
        }
    }
    (bytes, history)
}

#[test]
fn random_histories_give_the_model_in_the_fewest_runs() {
    for seed in 0..200 {
        // The first is long enough to be flattened on the way.
        let requests = if seed == 0 { 90_000 } else { 40 };
        let log =
            History::new(seed, Shape { size_bytes: 300, unit_bytes: 1, requests, resizes: false })
                .log;
        let until = requests + seed % 30 + requests / 1000 * 800;
        let (reader, window) =
            (|| Reader::new(&log[..]).unwrap(), Window::new(None, Some(Point::Event(until))));
        let map = DiskMap::of(&mut reader(), window.clone()).unwrap();
        let mut bytes = vec![None; 300];
        for run in &map.extents {
            bytes[run.offset_bytes as usize..][..run.length_bytes as usize]
                .fill(Some((run.state, run.durable)));
        }
        let blame = Blame::of(&mut reader(), window, Extent::new(7, 1)).unwrap();
        let history = blame.history.iter().map(|touch| (touch.request.id, touch.durable)).collect();
        assert_eq!(
            map.extents.len(),
            bytes.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count()
        );
        assert_eq!((bytes, history), model(&log, 300, until), "seed {seed}");
    }
}

const LOG: &str = r#"header disk_size=100; context 1 pid=7 name="db";
    start 1 write offset=0 length=10 origin=1 time_ns=5; complete 1 time_ns=9; mark saved;
    start 2 flush; complete 2 time_ns=20; start 3 write offset=90 length=10; complete 3;
    start 4 resize size=50; complete 4; start 5 resize size=95; complete 5"#;

#[test]
fn a_map_follows_resizes_and_comes_back_from_its_file() {
    let scratch = scratch();
    scratch.write("log", jsonl(LOG));
    let map = scratch.ok("iolog map log --json").json();
    let written = json!({"offset": 0, "length": 10, "state": "written", "durable": true});
    let zeroed = json!({"offset": 50, "length": 45, "state": "zeroed", "durable": false});
    assert_eq!(map, json!({"extents": [written, zeroed], "complete": true}));
    assert_eq!(scratch.ok("iolog map log --from mark:saved --count --json").json()["count"], 1);

    scratch.ok("iolog map log -o map").says("1 (45 bytes)");
    scratch.run("iolog map log -o map").status(2).says("--force");
    scratch.run("iolog map log -o log --force").status(2);
    let file = scratch.read("map");
    assert_eq!(json!(DiskMap::load(&file[..]).unwrap()), map);
    for at in 0..file.len() {
        let mut damaged = file.clone();
        damaged[at] ^= 1;
        assert!(DiskMap::load(&damaged[..]).is_err() && DiskMap::load(&file[..at]).is_err());
    }
}

#[test]
fn blame_tells_who_and_when_and_a_gap_makes_durability_unknown() {
    let scratch = scratch();
    scratch.write("log", jsonl(LOG));
    scratch
        .ok("iolog blame log 4+2")
        .says("by db[7]): ok in 4 ns; durable from event 5, 20 ns, through flush #2");
    let ids = |line: &str| -> Value {
        scratch.ok(line).json()["history"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].clone())
            .collect()
    };
    assert_eq!(ids("iolog blame log 0x5c --json"), json!([3, 4, 5]));
    assert_eq!(ids("iolog blame log 10+40 --json"), json!([]));
    scratch.run("iolog blame log 4+0").status(2).says("at least one byte");

    scratch.write("log", jsonl("start 1 write offset=0 length=1; complete 1; gap"));
    scratch.ok("iolog blame log 0").says("durability unknown").says("lost events");
    scratch.ok("iolog map log").says("unknown").says("more may have changed");
}

#[test]
fn blame_misses_nothing_at_the_edge_of_a_window_or_after_a_failed_resize() {
    let scratch = scratch();
    let history = |arguments: &str| -> Value {
        let blame = scratch.ok(&format!("iolog blame {arguments} --json")).json();
        let touches = blame["history"].as_array().unwrap().iter();
        touches.map(|it| json!([it["id"], it["status"], it["next_mark"]])).collect()
    };
    scratch.write(
        "log",
        jsonl(
            "start 1 write offset=0 length=1; complete 1; start 2 write offset=0 length=1; mark a
            mark b; complete 2; start 3 read offset=0 length=1",
        ),
    );
    assert_eq!(history("log 0 --from mark:b"), json!([[2, "ok", "a"], [3, "unfinished", null]]));
    assert_eq!(scratch.ok("iolog blame log 0 --from mark:b").stderr, "");
    scratch.ok("iolog convert log part --from mark:b");
    scratch.ok("iolog blame part 0").says("lost events");

    scratch.write(
        "log",
        jsonl(
            "header disk_size=900; start 1 resize size=100; complete 1 error=5
            start 2 resize size=200; complete 2",
        ),
    );
    assert_eq!(history("log 500"), json!([[1, "failed", null], [2, "ok", null]]));
    assert_eq!(history("log 150"), json!([[1, "failed", null]]));

    scratch.write("log", jsonl("start 1 discard ranges=[[0,4096],[65536,512]]"));
    scratch
        .ok("iolog blame log 65536")
        .says("discard #1 of 4608 bytes in 2 ranges, the first at 0");
}

#[test]
fn a_format_without_flushes_leaves_durability_unknown() {
    let scratch = scratch();
    scratch.write("msr", "128166372003061629,hm,0,Write,4096,512,1000\n");
    scratch.ok("iolog convert msr native");
    for log in ["msr", "native"] {
        let lint = scratch.ok(&format!("iolog lint {log}")).says("cannot show");
        assert!(lint.says("never-flushed").stdout.contains("warnings       0"));
        scratch.ok(&format!("iolog blame {log} 4096")).says("ok in").says("durability unknown");
        scratch.ok(&format!("iolog map {log}")).says("written    unknown");
    }
}
