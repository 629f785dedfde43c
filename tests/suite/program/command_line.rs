//! What all commands share: help, completions, manual pages, and the names of outputs.

use iolog_tests::outside::has;

use crate::support::{jsonl, scratch};

fn command_names() -> Vec<String> {
    iolog_cli::command().get_subcommands().map(|command| command.get_name().into()).collect()
}

#[test]
fn each_command_is_listed_under_one_task_and_its_help_begins_with_an_example() {
    let scratch = scratch();
    let overview = scratch.ok("iolog --help").says("Find a corruption:").stdout;
    for name in command_names() {
        assert_eq!(overview.matches(&format!("\n  {name} ")).count(), 1, "{name}");
        let help = scratch.ok(&format!("iolog {name} --help")).stdout;
        let example = help.lines().nth(3).unwrap();
        assert!(example.starts_with(&format!("  iolog {name} ")), "{help}");
    }
}

#[test]
fn every_shell_gets_a_script_with_commands_flags_and_values() {
    let scratch = scratch();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = scratch.ok(&format!("iolog completions {shell}")).says("closed-loop").stdout;
        crate::support::assert_all(command_names(), |name| script.contains(name));
    }
    scratch.run("iolog completions csh").status(2).says("bash");
    if !has(&["bash"]) {
        return;
    }
    scratch.write("iolog.bash", scratch.ok("iolog completions bash").stdout);
    scratch.write(
        "complete",
        r#". ./iolog.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _iolog iolog "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#,
    );
    for (typed, offered) in [
        ("rep", "replay report"),
        ("replay --clo", "--closed-loop"),
        ("stats --format blk", "blktrace blkparse"),
        ("convert --to blk", "blktrace"),
    ] {
        scratch.write("run", format!("exec bash complete iolog {typed}"));
        assert_eq!(scratch.ok("sh run").stdout.trim(), offered);
    }
}

#[test]
fn every_command_has_a_manual_page_with_all_its_flags() {
    let scratch = scratch();
    scratch.ok("iolog man share/man1");
    let read = |name: &str| String::from_utf8(scratch.read(&format!("share/man1/{name}.1")));
    let overview = read("iolog").unwrap().replace("\\-", "-");
    for command in iolog_cli::command().get_subcommands() {
        let name = format!("iolog-{}", command.get_name());
        let page = read(&name).unwrap().replace("\\-", "-");
        assert!(overview.contains(&name) && page.contains("Examples"), "{name}");
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            let (flag, help) = (argument.get_long().unwrap_or(""), argument.get_help().unwrap());
            // Quotes and the like are spelled otherwise in a page.
            let help = help.to_string();
            let words = help.split(|c: char| !c.is_alphanumeric() && c != ' ').next().unwrap();
            assert!(page.contains(&format!("--{flag}")) && page.contains(words), "{name}: {help}");
        }
    }
    scratch.run("iolog man share/man1/iolog.1").status(2).says("share/man1/iolog.1");
}

#[test]
fn an_output_holds_what_its_name_promises_or_is_refused() {
    let scratch = scratch();
    scratch.write("log", jsonl(r#"start 1 write offset=0 data="AQ=="; complete 1"#));
    for (line, name, format) in [
        ("convert log a.fio", "a.fio", "fio"),
        ("convert log -o b.csv", "b.csv", "csv"),
        ("generate -o c.fio", "c.fio", "fio"),
        ("shrink log -o d.jsonl -- false {}", "d.jsonl", "jsonl"),
    ] {
        scratch.ok(&format!("iolog {line}"));
        assert_eq!(scratch.ok(&format!("iolog info {name} --json")).json()["format"], format);
    }
    let before = scratch.names();
    for (line, cause) in [
        ("convert log e.json", ".jsonl"),
        ("convert log e -o f", "cannot be used with"),
        ("convert log", "required"),
        ("report log -o -", "name a file"),
        ("map log -o -", "name a file"),
        ("check log --repair -", "name a file"),
        ("shrink log -o - -- false {}", "name a file"),
        ("record c.fio -o e --save-base base.qcow2 -- true", "raw image"),
    ] {
        scratch.run(&format!("iolog {line}")).status(2).says(cause);
    }
    assert_eq!(scratch.names(), before);
}

#[test]
fn both_logs_of_a_report_are_read_in_the_same_way() {
    let scratch = scratch();
    scratch.copy_data("ext4.blkparse.txt.gz", "block");
    scratch.copy_data("ext4.log", "native");
    let writes = |arguments: &str| {
        let report = scratch.ok(&format!("iolog report {arguments} --json")).json();
        [0, 1].map(|log| report["logs"][log]["stats"]["requests"]["write"]["count"].clone())
    };
    assert_eq!(writes("block block"), [367, 367]);
    assert_eq!(writes("block block --level queue"), [1238, 1238]);
    assert_eq!(writes("native block --level queue"), [71, 1238]);
    for (arguments, cause) in [
        ("native native --level queue", "means nothing for the native format; leave out --level"),
        ("native block --fio-wait relative-us", "leave out --fio-wait"),
        ("native block --device 99,9", "no requests for the device"),
    ] {
        scratch.run(&format!("iolog report {arguments} --json")).status(2).says(cause);
    }
}

#[test]
fn replay_and_stats_give_the_same_recorded_latencies() {
    let scratch = scratch();
    scratch.copy_data("ext4.log", "log");
    let stats = scratch.ok("iolog stats log --json").json();
    let replay = scratch.ok("iolog replay log disk.raw --speed max --json").json();
    for op in ["read", "write", "flush"] {
        for figure in ["count", "p50", "p90", "p99", "max"] {
            let recorded = replay["operations"][op]["recorded_latency_ns"][figure].as_u64();
            assert_eq!(stats["requests"][op]["latency_ns"][figure], recorded.unwrap(), "{op}");
        }
    }
    scratch.run("iolog verify disk.raw log").status(2).says("order of the arguments");
}
