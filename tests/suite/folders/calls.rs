//! What each call becomes in the log.

use super::Rig;

fn run_case(rig: &Rig, case: &str) -> String {
    rig.compile("cases", "");
    let told = rig
        .sh(&format!("rm -r db; mkdir db; record env -C {{}} $PWD/cases {case}"))
        .status(0)
        .stderr;
    rig.assert_exact();
    told
}

#[test]
fn both_recorders_log_each_call_alike() {
    let expected = "create t mode 644; write t 0+5; fdatasync t; chmod t mode 600; fsync t; close t; rename t -> f; fsync .
        output \"OK\\n\"; mark saved
        mkdir d mode 755; link f -> d/g; symlink d/s -> ../f; exchange d/g -> d/s; write f 5+1 dsync; unlink f; unlink d/s
        resize d/s (removed) to 2; read d/s (removed) 0+9 = 2; close d/s (removed); rmdir d = ENOTEMPTY; unlink d/g; rmdir d
        create #4 mode 640; write #4 0+1 sync; resize #4 to 8192; write_zeroes #4 0+1; link #4 -> new; syncfs .; close new
        mkfifo pipe mode 600; mknod socket mode 755";
    for rig in Rig::both(&["cc"]) {
        assert!(!run_case(&rig, "each_call").contains("warning"));
        assert_eq!(
            rig.calls(""),
            Vec::from_iter(expected.split([';', '\n']).map(str::trim)),
            "{}",
            rig.flag
        );
    }
}

#[test]
fn an_msync_makes_only_its_range_durable() {
    for rig in Rig::both(&["cc"]) {
        run_case(&rig, "mapping");
        let expected = [
            "write m 4096+4096 mapped",
            "write m 4096+4096 dsync mapped",
            "write m 0+4096 mapped",
            "fdatasync m",
            "write m 8192+4096 mapped",
        ];
        assert_eq!(rig.calls("--op write,flush"), expected, "{}", rig.flag);
        run_case(&rig, "unstored");
        assert_eq!(
            rig.calls("--op write,flush")[2..],
            ["write m 0+1 dsync mapped"],
            "{}",
            rig.flag
        );
    }
}

#[test]
fn a_thread_that_is_killed_has_made_its_call_or_has_not() {
    for rig in Rig::both(&["cc"]) {
        assert!(!run_case(&rig, "killed").contains("warning"));
    }
}

#[test]
fn shells_within_shells_do_not_run_out_of_filters() {
    for rig in Rig::both(&[]) {
        rig.write(
            "nest",
            "exec 3>db/a 4>db/b 5>db/c 6>db/d; echo $1 >&6; [ $1 = 40 ] || sh nest $(($1 + 1))",
        );
        rig.sh("record sh nest 0").status(0);
        rig.assert_exact();
    }
}

#[test]
fn no_way_to_come_by_a_descriptor_hides_its_writes() {
    for rig in Rig::both(&["cc"]) {
        for (case, writes) in [
            ("passed", 1),
            ("confined", 1),
            ("many", 300),
            ("shared", 1),
            ("removed", 0),
            ("asynchronous", 1),
        ] {
            let told = run_case(&rig, case);
            assert_eq!(rig.calls("--op write").len(), writes, "{case} {}", rig.flag);
            assert_eq!(
                told.contains("uses Linux AIO"),
                case == "asynchronous" && rig.flag == "--trace"
            );
        }
    }
}

#[test]
fn output_and_marks_keep_their_place_among_the_calls() {
    for rig in Rig::both(&[]) {
        let run = rig.sh(r#"record sh -c 'for n in $(seq 100); do mkdir {}/$n; echo $n; : >{}/$n/f; echo m$n >&$IOLOG_MARK_FD; done
            mkdir {}/end; echo more; ./iolog mark slow; printf "by name\r\n\nunended" >$IOLOG_MARK_FILE; exit 3'"#);
        assert_eq!(run.status(3).stdout.lines().count(), 101);
        let round = |n| {
            [
                format!("mkdir {n} mode 755"),
                format!("output \"{n}\\n\""),
                format!("create {n}/f mode 644"),
                format!("mark m{n}"),
            ]
        };
        let last = [
            "mkdir end mode 755",
            "output \"more\\n\"",
            "mark slow",
            "mark by name",
            "mark unended",
        ]
        .map(String::from);
        assert_eq!(
            rig.calls(""),
            Vec::from_iter((1..=100).flat_map(round).chain(last)),
            "{}",
            rig.flag
        );
    }
}

#[test]
fn what_crosses_the_edge_of_the_folder_is_followed() {
    for rig in Rig::both(&[]) {
        let run = rig.sh(r#"
            mkdir -p out/d/e db/gone; echo 1 >out/f; echo 2 >out/d/e/g; ln out/d/e/g out/d/h; echo old >db/f; echo 3 >db/gone/x; ln -s db alias
            record sh -ec 'mv out/f out/d db; mv db/gone out; echo 4 >>out/gone/x; mv out/gone db/back; echo 5 >alias/d/../via; cp db/via out'
        "#);
        assert_eq!(run.status(0).stderr.contains("brought in from outside"), rig.flag == "--trace");
        rig.assert_exact();
        assert_eq!(rig.read("copy/back/x"), b"3\n4\n");
    }
}

#[test]
fn a_traced_call_names_its_function_and_line() {
    for rig in Rig::both(&["cc"]).filter(|rig| rig.flag == "--trace") {
        rig.compile("cases", "");
        rig.sh("FLAGS='--sample stack'; record env -C {} $PWD/cases each_call").status(0);
        let source = String::from_utf8(rig.read("program.c")).unwrap();
        let line =
            source.lines().position(|line| line.contains("rename(\"t\", \"f\")")).unwrap() + 1;
        let history = rig.ok("iolog blame log . --json").json()["history"].take();
        for op in ["rename", "flush"] {
            let call = history.as_array().unwrap().iter().find(|call| call["op"] == op).unwrap();
            let site = &call["stack"]["site"];
            assert_eq!(
                (&site["function"], &site["line"], &call["origin"]["name"]),
                (&"each_call".into(), &line.into(), &"cases".into()),
                "{call}"
            );
        }
    }
}
