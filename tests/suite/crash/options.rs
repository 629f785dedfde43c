//! What `iolog crash` makes of discards, origins and mapped writes, and images by reflink.

use iolog_tests::outside::{has, mount};

use crate::support::{jsonl, scratch};

const WRITE: &str = r#"start 1 write offset=0 data="AQ==" origin=1"#;

#[test]
fn a_discard_is_durable_only_as_a_write_zeroes() {
    let scratch = scratch();
    let lines = format!(
        "header disk_size=512; {WRITE} fua=true; complete 1
        start 2 discard ranges=[[0,512]]; complete 2; start 3 flush; complete 3"
    );
    scratch.write("log", jsonl(&lines));
    for (flag, states) in [("", 2), ("--discard-zeroes", 1)] {
        let report = scratch.ok(&format!("iolog crash log --at end --json {flag} -- true {{}}"));
        assert_eq!(report.json()["states_checked"], states);
    }
}

#[test]
fn a_lost_request_names_its_origin_and_mapped_writes_get_a_warning() {
    let scratch = scratch();
    let lines = format!(
        r#"header disk_size=1; context 1 pid=77 name="writer"; {WRITE} writeback=true; complete 1"#
    );
    scratch.write("log", jsonl(&lines));
    scratch.write("wanted", [1]);
    scratch.run("iolog crash log -- cmp {} wanted").status(1).says("writer").says("mapping");
}

#[test]
fn reflinks_give_the_images_that_copies_do() {
    if !has(&["root", "/dev/loop-control", "mkfs.xfs", "mount", "sha256sum"]) {
        return;
    }
    let scratch = scratch();
    std::fs::File::create(scratch.path("xfs.raw")).unwrap().set_len(320 << 20).unwrap();
    scratch.ok("mkfs.xfs -q xfs.raw");
    let _mounted = mount(&scratch, "-o loop xfs.raw", "xfs");
    scratch.write("xfs/base.raw", [7; 20_000]);
    let changes = "start 2 write_zeroes offset=4096 length=1024; start 3 resize size=9000";
    scratch.write("log", jsonl(&format!("header disk_size=20000; {WRITE}; {changes}")));
    let [reflinked, copied] = ["reflink", "copy"].map(|way| {
        scratch.ok(&format!(
            "env TMPDIR=xfs iolog crash log xfs/base.raw --deliver {way} --jobs 1 \
             -- sh -c 'sha256sum < $0 >> {way}; echo spoilt > $0' {{}}"
        ));
        String::from_utf8(scratch.read(way)).unwrap()
    });
    assert_eq!((reflinked.lines().count(), &reflinked), (16, &copied));
    assert_eq!(scratch.read("xfs/base.raw"), [7; 20_000]);
}

#[test]
fn the_power_is_cut_only_between_the_points_given() {
    let scratch = scratch();
    let commit = |id: u32| {
        format!(
            r#"start {id} write offset={id} data="AQ==" fua=true time_ns={id}0; complete {id}
            mark name="m{id}" time_ns={id}1;"#
        )
    };
    scratch.write("log", jsonl(&(1..=3).map(commit).collect::<String>()));
    let marks = |flags: &str| {
        scratch.write("seen", "");
        scratch
            .ok(&format!("iolog crash log -j 1 {flags} -- sh -c 'echo $IOLOG_MARK. >> seen' {{}}"));
        String::from_utf8(scratch.read("seen")).unwrap().replace('\n', "")
    };
    assert_eq!(marks(""), "..m1.m1.m2.m2.m3.");
    assert_eq!(marks("--until mark:m2"), "..m1.m1.m2.");
    assert_eq!(marks("--from mark:m1 --until mark:m2"), "m1.m1.m2.");
    // No event lies between these times.
    assert_eq!(marks("--from 22ns --at 23ns"), "m2.");
    scratch.run("iolog crash log --until mark:m4 -- true {}").status(2).says("no mark");
}
