//! The commands, on a log that needs no recorder.

use iolog_tests::scratch::Scratch;
use serde_json::{Value, json};

use crate::support::scratch;

/// An update of `f` through `t`, and then damage to `d/g`.
const LOG: &str = r#"{"event":"header","folder":true}
{"event":"base","op":"create","path":"f"}
{"event":"base","path":"f","offset":0,"data":"b2xk"}
{"event":"base","op":"mkdir","path":"d","mode":"750"}
{"event":"base","op":"create","path":"d/g"}
{"event":"base","path":"d/g","offset":4096,"data":"Z29vZA=="}
{"event":"context","id":1,"pid":7,"name":"app"}
{"event":"name","id":1,"op":"create","path":"t","origin":1,"time_ns":0}
{"event":"start","id":2,"op":"write","path":"t","offset":0,"data":"bmV3IQ==","origin":1}
{"event":"complete","id":2}
{"event":"start","id":3,"op":"flush","path":"t","sync":"fdatasync"}
{"event":"complete","id":3}
{"event":"name","id":4,"op":"rename","path":"t","to":"f"}
{"event":"output","text":"OK\n"}
{"event":"mark","name":"saved"}
{"event":"name","id":5,"op":"unlink","path":"f","error":13}
{"event":"start","id":6,"op":"write","path":"d/g","offset":4096,"data":"Zg=="}
{"event":"complete","id":6}
{"event":"start","id":7,"op":"flush","path":".","sync":"syncfs"}
{"event":"complete","id":7}
{"event":"start","id":8,"op":"read","path":"d/g","offset":4096,"length":9}
{"event":"complete","id":8,"transferred":4,"data":"Zm9vZA=="}
{"event":"name","id":9,"op":"link","path":"f","to":"d/twin","time_ns":300000000}
"#;

fn with_log() -> Scratch {
    let scratch = scratch();
    scratch.write("log.jsonl", LOG);
    scratch.ok("iolog convert log.jsonl log");
    scratch
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn replay_builds_the_folder_at_any_point_and_keeps_the_time() {
    let scratch = with_log();
    for (point, held) in [
        ("start", "old"),
        ("event:1", "old"),
        ("event:10", "old"),
        ("event:11", "new!"),
        ("mark:saved", "new!"),
    ] {
        scratch.ok(&format!("iolog replay log {point} --until {point}"));
        assert_eq!(scratch.read(&format!("{point}/f")), held.as_bytes());
        assert!(scratch.read(&format!("{point}/d/g")).ends_with(b"\0good"));
        scratch.ok(&format!("iolog verify log {point} --until {point}"));
    }
    let summary = scratch.pipe("log", "iolog replay - all --json").status(0).json();
    assert!(summary["duration_ns"].as_u64().unwrap() >= 300_000_000);
    assert_eq!([&summary["requests"], &summary["verified_reads"]], [8, 1]);
    scratch.run("iolog replay log all").status(2).says("not empty");
    scratch.run("iolog replay log log.jsonl").status(2).says("this is a file");
    scratch.run("iolog replay log new --until mark:never").status(2).says("saved");
    assert!(!scratch.path("new").exists());
    scratch.write("wrong.jsonl", LOG.replace("Zm9vZA==", "Z29vZA=="));
    scratch.run("iolog replay wrong.jsonl new --speed max").status(1).says("read #8 of d/g");
}

#[test]
fn verify_names_each_kind_of_difference() {
    let scratch = with_log();
    for (damage, path, kind, words) in [
        ("rm d/twin", "d/twin", "missing", "is missing"),
        ("touch d/x", "d/x", "extra", "does not have it"),
        ("rm d/g; mkdir d/g", "d/g", "kind", "folder"),
        ("chmod 755 d", "d", "mode", "755, where the log has 750"),
        ("chmod 700 .", ".", "mode", "700, where the log has 755"),
        ("chmod u+s d/g", "d/g", "mode", "4644"),
        ("cp -p f x; mv x d/twin", "d/twin", "links", "of its own"),
        ("echo >>d/g", "d/g", "size", "4101 bytes"),
        ("printf neW! >f", "f", "content", "byte 2 from what request 2 wrote"),
        (
            "printf x | dd of=d/g bs=1 seek=9 conv=notrunc",
            "d/g",
            "content",
            "byte 9 from the zeros",
        ),
    ] {
        scratch.ok(&format!(
            "sh -ec 'rm -rf copy; $IOLOG replay log copy --speed max; cd copy; {damage}'"
        ));
        let found = scratch.run("iolog verify log copy --json").status(1).says(words).json();
        assert_eq!(
            [each(&found["differences"], "path"), each(&found["differences"], "kind")],
            [json!([path]), json!([kind])]
        );
    }
}

#[test]
fn the_reports_speak_of_paths() {
    let scratch = with_log();
    let stats = scratch.ok("iolog stats log --by path --json").json();
    assert_eq!(each(&stats["groups"], "name"), json!(["t", "f", "d/g", "."]));
    assert_eq!(stats["groups"][0]["name_ops"], json!({"create": 1, "rename": 1}));
    assert_eq!([&stats["requests"]["write"]["bytes"], &stats["errors"]["EACCES"]], [5, 1]);
    let blamed =
        |path| each(&scratch.ok(&format!("iolog blame log {path} --json")).json()["history"], "id");
    assert_eq!(
        [blamed("./f"), blamed("d/g"), blamed("d/")],
        [json!([1, 2, 3, 4, 5, 7, 9]), json!([6, 7, 8]), json!([7, 9])]
    );
    scratch.write(
        "moved.jsonl",
        format!(r#"{LOG}{{"event":"name","id":10,"op":"rename","path":"d","to":"e"}}"#),
    );
    scratch.ok("iolog blame moved.jsonl d/g").says("rename d -> e");
    scratch.run("iolog blame log nothing").status(2).says("nothing in the log has the path");
    scratch.ok("iolog dump log --process app").says("app[7]           #2 write t 0+4");
    let part = scratch.ok("iolog dump log --from mark:saved --failed").stdout;
    assert!(part.lines().count() == 2 && part.contains("#5 unlink f = EACCES"), "{part}");
    assert_eq!(scratch.ok("iolog info log --json").json()["folder"]["base_names"], 3);
}

#[test]
fn json_lines_lose_nothing_and_a_log_can_be_shared_without_its_data() {
    let scratch = with_log();
    scratch.ok("sh -ec '$IOLOG dump log --json >again.jsonl; $IOLOG convert again.jsonl again; cmp log again'");
    scratch.ok("iolog convert log bare --payloads none");
    let bare = scratch.ok("iolog dump bare --json").stdout;
    assert!(!bare.contains("\"data\"") && !bare.contains("OK"), "{bare}");
    scratch.ok("iolog replay bare copy --speed max").says("filler");
    assert_eq!(scratch.ok("iolog verify bare copy --json").json()["unjudged_bytes"], 8);
    scratch.ok("iolog convert log part --from mark:saved");
    scratch.ok("iolog dump part").says("link f -> d/twin");
    scratch.run("iolog replay part new").status(2).says("later part");
}

#[test]
fn one_file_can_be_taken_as_a_disk_and_nothing_else_takes_the_whole_log_for_one() {
    let scratch = with_log();
    scratch.ok("iolog replay log g.raw --device d/g --speed max");
    assert_eq!(scratch.read("g.raw"), [&[0; 4096][..], b"food"].concat());
    scratch.ok("iolog blame log 4096 --device d/g").says("through flush #7");
    scratch.ok("iolog crash log --device d/g -- grep -q ood {}");
    scratch.run("iolog crash log --device d/g -- grep -q food {}").status(1);
    assert_eq!(
        scratch.ok("iolog stats log --device f --json").json()["requests"]["write"]["bytes"],
        4
    );
    scratch.run("iolog stats log --device d").status(2).says("d is a folder");
    for command in [
        "map log",
        "diff log log",
        "merge log log.jsonl -o out",
        "convert log out.csv",
        "convert log out.parquet",
    ] {
        scratch.run(&format!("iolog {command}")).status(2).says("that of a folder");
    }
}

#[test]
fn a_log_that_is_cut_off_in_its_base_says_so() {
    let scratch = scratch();
    scratch.write("log.jsonl", &LOG[..LOG.find("mkdir").unwrap()]);
    scratch.ok("iolog replay log.jsonl copy").says("may lack files or data");
}

#[test]
fn serve_shows_a_point_and_clears_up() {
    let scratch = with_log();
    assert_eq!(
        scratch
            .ok("iolog serve log --at start --mount then -- sh -c 'cat then/f; chmod 0 {}/d'")
            .stdout,
        "old"
    );
    assert_eq!(scratch.ok("iolog serve log -- cat {}/d/twin").stdout, "new!");
    scratch.run("iolog serve log --mount . -- true").status(2).says("not empty");
    assert_eq!(scratch.names(), ["log", "log.jsonl"]);
}

#[test]
fn bisect_and_shrink_find_the_guilty_call() {
    let scratch = with_log();
    let found = scratch.run("iolog bisect log --json -- grep -q good {}/d/g").status(1).json();
    assert_eq!(
        [&found["requests"], &found["changes"][0]["path"], &found["mark"]],
        [&json!([6]), &json!("d/g"), &json!("saved")]
    );
    scratch.run("iolog bisect log -- grep -q old {}/f").status(1).says("#4 rename t -> f");
    let found =
        scratch.run("iolog bisect log --step mark --json -- grep -q old {}/f").status(1).json();
    assert_eq!(
        [&found["requests"], &found["last_good"], &found["next_mark"]],
        [&json!([1, 2, 4]), &json!("start"), &json!("saved")]
    );
    scratch.ok("iolog bisect log --from mark:saved -- grep -q new {}/f").says("nothing to find");
    scratch.ok("iolog shrink log -o small -- sh -c '$IOLOG replay {} {}.d --speed max && ! grep -q new {}.d/f'");
    let events = scratch.ok("iolog dump small --json").json_lines();
    let left = events.iter().filter(|event| event["event"] == "start" || event["event"] == "name");
    assert_eq!(Vec::from_iter(left.map(|event| &event["id"])), [1, 2, 4]);
}

#[test]
fn lint_says_how_a_request_ended_and_diff_takes_a_file_of_each_log() {
    let scratch = crate::support::scratch();
    let log = r#"header folder=true write_payload="data"; base op="chmod" object=0 path="." mode="755"
        name id=1 op="create" object=1 path="t" mode="644" error=0
        start 2 write object=1 offset=0 data="YQ==" time_ns=5; complete 2 time_ns=12
        name id=3 op="rename" path="t" to="f" error=0"#;
    scratch.write("log", crate::support::jsonl(log));
    let lint = scratch.run("iolog lint log --json").json();
    let write =
        lint["findings"][0]["actions"].as_array().unwrap().iter().find(|action| action["id"] == 2);
    assert_eq!(
        (&write.unwrap()["status"], &write.unwrap()["latency_ns"]),
        (&"ok".into(), &7.into())
    );
    scratch.ok("iolog diff log log --device f");
}
