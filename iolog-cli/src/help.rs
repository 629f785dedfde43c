//! What the help and the manual pages say beside the options.

use clap::Command;

/// Lines are indented, because a manual page would otherwise run them together.
const OVERVIEW: &str = "\
Arguments:
  LOG    a trace in any known format, also compressed or in a tar; - is standard input
  POINT  mark:NAME, event:N, a time such as 1.5s, start, end, or end-2s
  BYTES  4096, 0x1000, 4k or 64MiB

Exit status:
  0 done, 1 a finding, 2 trouble";

/// Every command, under the task that it serves.
const TASKS: &[(&str, &str)] = &[
    ("Record", "record mark"),
    ("Look at a log", "info stats report dump map"),
    ("Replay", "replay verify serve"),
    ("Find a corruption", "lint blame bisect diff"),
    ("Test for power loss and errors", "crash inject"),
    ("Make and change logs", "convert merge check generate shrink"),
    ("Set up", "completions man"),
];

/// Each is shown in the help of the command that it runs.
const EXAMPLES: &[&str] = &[
    "record disk.raw -o trace.log --save-base base.raw -- qemu-io -f raw {} -c 'write 0 64k'",
    "record disk.raw -o trace.log --mount dir -- mkfs.ext4 {}",
    "record disk.raw -o trace.log --socket disk.sock --mode ring",
    "record disk.raw -o trace.log --pid 1234 --sample stack",
    "record --image wal=wal.raw --image data=data.raw -o db.log --mount dir -- ./database {wal} {data}",
    "record db/ -o run.log -- sqlite3 {}/app.db 'insert into t values (1)'",
    "record repo/ -o git.log --trace --sample stack -- git -C {} commit -am change",
    "record db/ -o run.log --fail flush:2 --fail-path '*.wal' -- ./workload {}",
    "mark committed",
    "replay trace.log copy.raw --speed max --until mark:committed",
    "replay sda.blktrace.0 a.raw --level queue --direct --prefill --closed-loop --record a.log",
    "replay partition.log disk.raw --offset 1MiB --loop 10",
    "replay db.log --image wal=wal.raw --image data=data.raw",
    "replay db.log both.raw --combine concat",
    "replay run.log copy/ --until mark:committed",
    "verify trace.log disk.raw",
    "verify run.log db/",
    "crash trace.log base.raw --from mark:mkfs -- e2fsck -fn {}",
    "crash trace.log base.raw --state ID -o image.raw",
    "crash db.log --image wal=wal0.raw --image data=data0.raw -- ./check {wal} {data}",
    "crash run.log --model ext4 --report crash.html -- ./content-survives {}",
    "crash run.log --budget 5m --junit crash.xml --keep-failures failures/ --ok-exit 3 -- qemu-img check {}",
    "inject db/ --fail-path '*.wal' --check './check {}' -- ./workload {}",
    "serve vm.log base.raw --at end-2s --mount then",
    "serve vm.log base.raw --at mark:booted -- qemu-img convert {} then.raw",
    "bisect vm.log base.raw --step flush -- e2fsck -fn {}",
    "diff vm.log --between guest,host",
    "diff upper.log lower.log --offset 1MiB",
    "info trace.log",
    "stats trace.log --by process --from 1.5s",
    "stats odd.csv --columns Timestamp=time:us,Type=op,LBA=offset:sectors,Size=length --ops 1=read,0=write",
    "stats run.log --by path",
    "lint trace.log",
    "blame trace.log 8k+4k",
    "blame run.log app.db",
    "map trace.log --from mark:backup --count",
    "report trace.log -o report.html",
    "report a.log b.log -o compare.html",
    "dump trace.log --op write --range 8k+4k",
    "check trace.log --repair whole.log",
    "convert trace.log trace.jsonl",
    "convert sda.blktrace.0 sda.parquet",
    "convert trace.log shareable.log --payloads none",
    "merge root.log data.log -o both.log",
    "generate -o made.log --requests 100000 --mix read=70,write=25,flush=5",
    "shrink failure.log -o small.log -- iolog replay {} {}.qcow2 --speed max",
    "completions bash > ~/.local/share/bash-completion/completions/iolog",
    "man ~/.local/share/man/man1",
];

pub(crate) fn complete(program: Command) -> Command {
    let mut tasks = String::new();
    let heading = *program.get_styles().get_header();
    for (task, names) in TASKS {
        let commands = names.split(' ').filter_map(|name| program.find_subcommand(name));
        let line = |command: &Command| {
            format!("\n  {:<12} {}", command.get_name(), command.get_about().unwrap_or_default())
        };
        let lines: String = commands.map(line).collect();
        // Some systems lack a task's commands.
        if !lines.is_empty() {
            tasks += &format!("{heading}{task}:{heading:#}{lines}\n\n");
        }
    }
    program
        .help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{tasks}{heading}Options:{heading:#}\n{{options}}{{after-help}}\n"))
        .after_help(OVERVIEW)
        .mut_subcommands(with_examples)
        .mut_subcommands(in_own_terms)
}

fn with_examples(command: Command) -> Command {
    let own = EXAMPLES.iter().filter(|line| line.split(' ').next() == Some(command.get_name()));
    let lines: String = own.map(|line| format!("\n  iolog {line}")).collect();
    command
        .after_help(format!("Examples:{lines}"))
        .help_template("{about}{after-help}\n\n{usage-heading} {usage}\n\n{all-args}\n")
}

/// Fits the arguments that several commands share to this one.
fn in_own_terms(command: Command) -> Command {
    let name = command.get_name().to_owned();
    command.mut_args(|argument| match (name.as_str(), argument.get_id().as_str()) {
        ("crash" | "bisect", "command") => argument.value_name("CHECKER"),
        ("inject", "at" | "until" | "shard") => argument.hide(true),
        _ => argument,
    })
}
