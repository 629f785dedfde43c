//! Attaching, detaching, signals and endings.

use std::io::Write;
use std::process::Stdio;

use iolog_tests::outside::has;
use iolog_tests::scratch::{Running, Scratch, wait_for};

use crate::tracer::support::{assert_exact, events, trace, with_calls};

fn status(pid: u32, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.into())
}

fn wait_for_state(pid: u32, state: &str) {
    wait_for(state, || status(pid, "State:").as_deref() == Some(state));
}

fn wait_for_output(program: &Running, wanted: &str) {
    wait_for(wanted, || program.printed()[0].len() >= wanted.len());
    assert_eq!(program.printed()[0].replace('\n', " "), wanted);
}

fn sleeper(scratch: &Scratch) -> Running {
    let program = scratch.spawn("./calls sleeper disk.raw", Stdio::piped());
    wait_for_output(&program, "waiting ");
    wait_for_state(program.child.id(), "S");
    program
}

fn attach(scratch: &Scratch, program: &Running) -> Running {
    let line = format!(
        "iolog record disk.raw -o log --force --save-base base.raw --pid {}",
        program.child.id()
    );
    let recorder = scratch.spawn(&line, Stdio::null());
    wait_for("the attach", || recorder.printed()[1].contains("iolog: "));
    recorder
}

fn feed(program: &mut Running) {
    program.child.stdin.as_ref().unwrap().write_all(b"x").unwrap();
}

#[test]
fn a_sleeping_call_goes_on_and_signals_arrive() {
    let Some(scratch) = with_calls() else { return };
    let mut program = sleeper(&scratch);
    let recorder = attach(&scratch, &program);
    // Ignored, so it must not wake the program.
    program.signal("WINCH");
    feed(&mut program);
    wait_for_output(&program, "waiting wrote ");
    wait_for_state(program.child.id(), "S");
    program.signal("USR1");
    wait_for_output(&program, "waiting wrote signalled interrupted ");
    recorder.signal("INT");
    recorder.wait().status(0).says("runs on");
    assert_eq!(assert_exact(&scratch)["requests"], 2);
    assert!(events(&scratch, "exit")[0]["code"].is_null());
    feed(&mut program);
    wait_for_output(&program, "waiting wrote signalled interrupted wrote ");
}

#[test]
fn a_wait_for_several_aio_requests_is_not_cut_short() {
    let Some(scratch) = with_calls() else { return };
    let mut program = scratch.spawn("./calls aio_waits disk.raw", Stdio::piped());
    wait_for_output(&program, "waiting ");
    for _ in 0..2 {
        wait_for_state(program.child.id(), "S");
        let recorder = attach(&scratch, &program);
        recorder.signal("INT");
        recorder.wait().status(0).says("runs on");
    }
    feed(&mut program);
    program.wait().status(0);
}

#[test]
fn a_timeout_comes_however_many_ignored_signals_do() {
    let Some(scratch) = with_calls() else { return };
    trace(&scratch, "./calls pestered {}");
}

#[test]
fn a_process_whose_threads_keep_running_new_programs_is_caught() {
    let Some(scratch) = with_calls() else { return };
    let program = scratch.spawn("./calls execs_for_ever disk.raw", Stdio::null());
    for _ in 0..20 {
        let recorder = attach(&scratch, &program);
        wait_for("a write", || scratch.run("iolog dump log").stdout.contains("write"));
        recorder.signal("INT");
        recorder.wait().status(0);
        assert!(events(&scratch, "gap").is_empty());
    }
}

#[test]
fn the_recorder_stops_only_after_its_command_has() {
    let Some(scratch) = with_calls() else { return };
    let line = "iolog record disk.raw -o log --mode direct --trace -- ./calls pauses {}";
    let mut recorder = scratch.spawn(line, Stdio::piped());
    wait_for_output(&recorder, "waiting ");
    // As a terminal signals them.
    let both = format!("{} {}", recorder.child.id(), events(&scratch, "context")[0]["pid"]);
    scratch.ok(&format!("sh -c 'kill -TSTP {both}'"));
    wait_for_state(recorder.child.id(), "T");
    wait_for_output(&recorder, "waiting tidied ");
    scratch.ok(&format!("sh -c 'kill -CONT {both}'"));
    drop(recorder.child.stdin.take());
    recorder.wait().status(0);
}

#[test]
fn a_stopped_process_stays_stopped() {
    let Some(scratch) = with_calls() else { return };
    let mut program = sleeper(&scratch);
    let pid = program.child.id();
    for stops_first in [true, false] {
        if stops_first {
            program.signal("STOP");
            wait_for_state(pid, "T");
        }
        let recorder = attach(&scratch, &program);
        if !stops_first {
            wait_for_state(pid, "S");
            program.signal("STOP");
            wait_for("the stop", || {
                status(pid, "ShdPnd:").unwrap().bytes().all(|digit| digit == b'0')
            });
        }
        let before = program.printed()[0].matches("wrote").count();
        feed(&mut program);
        recorder.signal("INT");
        recorder.wait().status(0);
        wait_for_state(pid, "T");
        assert_eq!(program.printed()[0].matches("wrote").count(), before);
        program.signal("CONT");
        wait_for("the write", || program.printed()[0].matches("wrote").count() > before);
    }
}

#[test]
fn an_attached_process_outlives_a_killed_recorder_and_a_launched_one_does_not() {
    let Some(scratch) = with_calls() else { return };
    let mut program = sleeper(&scratch);
    drop(attach(&scratch, &program));
    feed(&mut program);
    wait_for_output(&program, "waiting wrote ");
    assert_eq!(status(program.child.id(), "TracerPid:").unwrap(), "0");

    let line = "iolog record disk.raw -o log --force --mode direct --trace -- ./calls pauses {}";
    let mut recorder = scratch.spawn(line, Stdio::piped());
    wait_for_output(&recorder, "waiting ");
    let _input = recorder.child.stdin.take();
    drop(recorder);
    let pid = events(&scratch, "context")[0]["pid"].as_u64().unwrap() as u32;
    wait_for("its death", || status(pid, "State:").is_none_or(|state| state == "Z"));
    assert_eq!(events(&scratch, "complete").len(), 1);
}

#[test]
fn each_ending_is_reported_and_logged() {
    let Some(scratch) = with_calls() else { return };
    let record = "iolog record disk.raw -o log --force --trace --";
    scratch.run(&format!("{record} sh -c 'exit 7'")).status(7).says("exited with status 7");
    assert_eq!(events(&scratch, "exit")[0]["code"], 7);
    scratch.run(&format!("{record} sh -c 'kill -SEGV $$'")).status(139).says("killed by signal 11");
    assert_eq!(events(&scratch, "exit")[0]["signal"], 11);

    let program = sleeper(&scratch);
    let recorder = attach(&scratch, &program);
    program.signal("KILL");
    recorder.wait().status(0).says("killed by signal 9");
    assert_eq!((&events(&scratch, "exit")[0]["signal"], program.wait().code), (&9.into(), None));

    let recorder = scratch.spawn(&format!("{record} ./calls pauses {{}}"), Stdio::piped());
    wait_for_output(&recorder, "waiting ");
    recorder.signal("TERM");
    recorder.wait().status(143);

    scratch.write("broken", "#!/no/such/shell\n");
    scratch.ok("chmod +x broken");
    scratch
        .run(&format!("{record} ./broken"))
        .status(2)
        .says("cannot trace ./broken: No such file");
}

#[test]
fn a_loss_of_control_is_an_error_and_a_gap_and_the_process_runs_on() {
    let Some(scratch) = with_calls().filter(|_| has(&["strace"])) else { return };
    let mut program = sleeper(&scratch);
    // The attach takes nine requests, and each call two or four more.
    let failing = "strace -f -o calls.txt -e trace=ptrace -e inject=ptrace:error=EIO:when=13+";
    let line = format!("{failing} iolog record disk.raw -o log --pid {}", program.child.id());
    let recorder = scratch.spawn(&line, Stdio::null());
    wait_for("the attach", || recorder.printed()[1].contains("ready"));
    feed(&mut program);
    recorder.wait().status(2).says("control of the traced process was lost");
    assert_eq!([events(&scratch, "gap").len(), events(&scratch, "exit").len()], [1, 1]);
    wait_for_output(&program, "waiting wrote ");
}

#[test]
fn what_a_command_leaves_running_is_still_recorded() {
    let Some(scratch) = with_calls() else { return };
    let late = "(while kill -0 $$ 2>&-; do :; done; echo late > {}; $IOLOG mark done) &";
    trace(&scratch, &format!("sh -c '{late}'")).says("goes on until they end");
    assert_eq!(scratch.read("disk.raw"), b"late\n");
    assert_eq!(events(&scratch, "mark")[0]["name"], "done");
    assert_exact(&scratch);
}

#[test]
fn a_refused_attach_says_why_and_makes_nothing() {
    let Some(scratch) = with_calls() else { return };
    let record = "iolog record disk.raw -o other.log --pid";
    scratch.run(&format!("{record} 4999999")).status(2).says("process 4999999: there is none");
    let program = sleeper(&scratch);
    let _recorder = attach(&scratch, &program);
    scratch
        .run(&format!("{record} {}", program.child.id()))
        .status(2)
        .says("already traced by iolog");
    assert!(!scratch.path("other.log").exists());
}

#[test]
fn a_user_without_privileges_can_trace_only_what_it_may_see() {
    let Some(scratch) = with_calls().filter(|_| has(&["root", "setpriv"])) else { return };
    scratch.ok("sh -c 'cp $IOLOG own-iolog; chmod -R a+rwx . $TMPDIR'");
    let record = "setpriv --reuid=65534 --regid=65534 --clear-groups ./own-iolog record disk.raw -o log --force";
    scratch.ok(&format!(
        "{record} --save-base base.raw --sample stack --trace -- ./calls emptied {{}}"
    ));
    assert_exact(&scratch);
    scratch.ok("iolog blame log 0").says("in emptied at calls+");
    scratch
        .ok(&format!("{record} --trace -- ./calls undumpable {{}}"))
        .says("cannot be inspected")
        .says("not complete");
    let program = sleeper(&scratch);
    scratch
        .run(&format!("{record} --pid {}", program.child.id()))
        .status(2)
        .says("belongs to user 0");
}
