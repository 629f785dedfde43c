//! The main jobs beside their peers and their floors, as a Markdown table.
//!
//! Name parts to run only those: tmpfs, direct, timed, small, large, logger, stats.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use iolog::{Logger, Mode};
use iolog_tests::figures::Goal::{self, AtLeast, AtMost};
use iolog_tests::figures::{is_benchmark, is_chosen, medians};
use iolog_tests::growth::timed_ok;
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use iolog_tests::workloads::*;

const IOLOG: &str = env!("CARGO_BIN_EXE_iolog-under-test");
const ON_DISK: &str = env!("CARGO_TARGET_TMPDIR");
const ONE_CORE: &str = "taskset -c 0";
const RECORD_SECONDS: u64 = 2;

/// `cells` are what was measured of iolog, of the peer and of the floor.
fn row(work: &str, cells: [String; 3], figure: f64, unit: &str, goal: Goal) {
    let (is_met, goal) = goal.judge(figure);
    let verdict = if is_met { "" } else { ", **missed**" };
    println!("| {work} | {} | {figure:.2}{unit}{verdict} | {goal} |", cells.join(" | "));
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Only the calls, with a thread for each share of them.
fn bare_calls_s(scratch: &Scratch, shares: &[&[Request]]) -> f64 {
    let run = |share: &[Request]| {
        let disk = File::options().read(true).write(true).open(scratch.path("disk.raw")).unwrap();
        let mut block = vec![1; 4096];
        for request in share {
            match request.is_read {
                true => disk.read_exact_at(&mut block, request.offset_bytes).unwrap(),
                false => disk.write_all_at(&block, request.offset_bytes).unwrap(),
            }
        }
    };
    seconds(|| {
        std::thread::scope(|scope| shares.iter().for_each(|share| _ = scope.spawn(|| run(share))))
    })
}

fn tmpfs() {
    const COUNT: usize = 1_000_000;
    let scratch = with_disk("/dev/shm", IOLOG);
    write_fio_log(&scratch, 1e6, COUNT);
    let all = Vec::from_iter(random_requests(1e6).take(COUNT));
    // A file takes one write at a time, so this is the best way to share them.
    let (reads, writes): (Vec<_>, Vec<_>) = all.iter().partition(|request| request.is_read);
    // psync is the fastest of fio's engines here.
    let lines =
        [format!("{REPLAY} --speed max"), format!("{FIO} --replay_no_stall=1 --ioengine=psync")];
    for (work, pinning, shares, least) in [
        ("Replay 1,000,000 requests on tmpfs, two cores", "", &[&reads[..], &writes][..], 2.5),
        ("The same on one core", ONE_CORE, &[&all[..]], 1.5),
    ] {
        let [ours, fio, bare] = medians(|| {
            let [ours, fio] =
                lines.each_ref().map(|line| timed_ok(&scratch, &format!("{pinning} {line}")).0);
            [ours, fio, bare_calls_s(&scratch, shares)]
        });
        let floor = format!("the calls alone: {bare:.2} s, {:.2} times", fio / bare);
        row(
            work,
            [format!("{ours:.2} s"), format!("fio: {fio:.2} s"), floor],
            fio / ours,
            " times as fast",
            AtLeast(least),
        );
    }
}

fn direct() {
    let scratch = with_disk(ON_DISK, IOLOG);
    write_fio_log(&scratch, 1e6, 200_000);
    let wall_and_cpu_s = |line: String| {
        let wall_s = timed_ok(&scratch, &format!("time -o usage -f '%U %S' {line}")).0;
        (wall_s, scratch.numbers("usage").iter().sum())
    };
    let [ours, our_cpu, fio, fio_cpu] = medians(|| {
        let ours = wall_and_cpu_s(format!("{REPLAY} --speed max --direct --depth 32"));
        let fio = wall_and_cpu_s(format!(
            "{FIO} --replay_no_stall=1 --ioengine=io_uring --iodepth=32 --direct=1"
        ));
        [ours.0, ours.1, fio.0, fio.1]
    });
    let cells = |ours: f64, fio: f64| {
        [format!("{ours:.2} s"), format!("fio with io_uring: {fio:.2} s"), String::new()]
    };
    row(
        "Replay 200,000, direct, at depth 32",
        cells(ours, fio),
        fio / ours,
        " times as fast",
        AtLeast(1.0),
    );
    row(
        "Its processor time",
        cells(our_cpu, fio_cpu),
        our_cpu / fio_cpu,
        " times as much",
        AtMost(1.0),
    );
}

fn timed() {
    let scratch = with_disk("/dev/shm", IOLOG);
    for per_second in [10_000, 50_000] {
        let schedule_s = write_fio_log(&scratch, per_second as f64, 4 * per_second).pop().unwrap();
        let lines = [REPLAY, &format!("{FIO} --ioengine=psync"), "iolog check log"];
        let [ours, fio, reading] = medians(|| lines.map(|line| timed_ok(&scratch, line).0));
        let [ours, fio] = [ours - schedule_s, fio - schedule_s];
        let percent = |seconds: f64| 100.0 * seconds / schedule_s;
        let cells = [
            format!("{:.1} ms late", ours * 1e3),
            format!("fio: {:.0} ms", fio * 1e3),
            format!("to start and read the log: {:.1} ms, {:.2}%", reading * 1e3, percent(reading)),
        ];
        let work = format!("Replay {},000 a second for 4 s", per_second / 1000);
        row(&work, cells, percent(ours), "% late", AtMost(0.1));
    }
}

fn iops(scratch: &Scratch, server: &str, work: &str) -> f64 {
    let work = format!("{work} --time_based --runtime={RECORD_SECONDS}");
    write_over_nbd(scratch, server, &work).0["iops"].as_f64().unwrap()
}

fn small() {
    let scratch = with_disk("/dev/shm", IOLOG);
    let servers = [
        RECORD,
        &format!("{RECORD} --mode direct"),
        &format!("{RECORD} --writes none"),
        "nbdkit -f -U {} file disk.raw",
        "nbdkit -f -U {} null 256M",
    ];
    let [background, direct, without_data, nbdkit, null] =
        medians(|| servers.map(|server| iops(&scratch, server, SMALL_WRITES)));
    for (work, ours) in [
        ("Record 4 KiB writes with data over NBD", background),
        ("The same in direct mode", direct),
        ("The same without data", without_data),
    ] {
        let cells = [
            format!("{ours:.0} IOPS"),
            format!("nbdkit, recording nothing: {nbdkit:.0}"),
            format!("nbdkit without a disk: {null:.0}, {:.2} times", null / nbdkit),
        ];
        row(work, cells, ours / nbdkit, " times as fast", AtLeast(1.2));
    }
}

fn large() {
    const QEMU: &str = "qemu-nbd --persistent -k {} --image-opts \
        driver=blklogwrites,file.driver=file,file.filename=disk.raw,log.driver=file,log.filename=log";
    let scratch = with_disk("/dev/shm", IOLOG);
    let appends_per_second = || {
        let (mut log, data) = (File::create(scratch.path("log")).unwrap(), vec![1; 1 << 20]);
        let began = Instant::now();
        let appends = std::iter::repeat_with(|| log.write_all(&data).unwrap());
        appends.take_while(|()| began.elapsed().as_secs() < RECORD_SECONDS).count() as f64
            / RECORD_SECONDS as f64
    };
    let [background, direct, qemu, bare] = medians(|| {
        let [background, direct, qemu] = [RECORD, &format!("{RECORD} --mode direct"), QEMU]
            .map(|server| iops(&scratch, server, LARGE_WRITES));
        [background, direct, qemu, appends_per_second()]
    });
    for (work, ours) in
        [("Record 1 MiB writes with data", background), ("The same in direct mode", direct)]
    {
        let cells = [
            format!("{ours:.0} IOPS"),
            format!("blklogwrites: {qemu:.0}"),
            format!("a bare append: {bare:.0}"),
        ];
        row(work, cells, bare / ours, " times the floor's time", AtMost(1.15));
    }
}

fn logger() {
    const COUNT: u64 = 200_000;
    let scratch = Scratch::new(ON_DISK, IOLOG);
    let step_ns = |step: &dyn Fn(u64)| seconds(|| (0..COUNT).for_each(step)) * 1e9 / COUNT as f64;
    let [ours, bare] = medians(|| {
        let logger = Logger::builder().mode(Mode::Direct).create(scratch.path("log")).unwrap();
        let ours = step_ns(&|number| {
            logger.complete(logger.start(iolog::Request::read(number << 20, 4096)), Ok(()));
        });
        logger.close().unwrap();
        let file = File::create(scratch.path("bare")).unwrap();
        // As long as a request's two frames.
        let bare = step_ns(&|_| {
            [&[1; 70][..], &[1; 64]].iter().for_each(|frame| (&file).write_all(frame).unwrap())
        });
        file.sync_data().unwrap();
        ["log", "bare"].iter().for_each(|name| std::fs::remove_file(scratch.path(name)).unwrap());
        [ours, bare]
    });
    let cells = [format!("{ours:.0} ns"), String::new(), format!("two bare writes: {bare:.0} ns")];
    row("Log a request in direct mode", cells, ours / bare, " times the floor's time", AtMost(1.2));
}

fn stats() {
    const EVENTS: u64 = 10_000_000;
    let scratch = Scratch::new("/dev/shm", IOLOG);
    write_native_log(&scratch, EVENTS / 2);
    let lines = ["iolog stats log", &format!("{ONE_CORE} iolog stats log"), "iolog check log"];
    let [two, one, decoding] = medians(|| lines.map(|line| timed_ok(&scratch, line).0));
    let cells = [
        format!("{two:.2} s"),
        format!("itself on one core: {one:.2} s"),
        format!("`check`: {decoding:.2} s"),
    ];
    row(
        "`stats` on 10,000,000 native events",
        cells,
        EVENTS as f64 / two / 1e6,
        " million a second",
        AtLeast(17.6),
    );

    write_blktrace(&scratch, 500_000);
    let lines = ["iolog stats trace", "btt -i trace", "iolog check trace"];
    let [ours, btt, decoding] = medians(|| lines.map(|line| timed_ok(&scratch, line).0));
    let cells =
        [format!("{ours:.3} s"), format!("btt: {btt:.2} s"), format!("`check`: {decoding:.3} s")];
    row(
        "`stats` on a blktrace of 500,000 writes",
        cells,
        btt / ours,
        " times as fast",
        AtLeast(10.0),
    );
}

fn main() {
    let parts: [(&str, fn()); 7] = [
        ("tmpfs", tmpfs),
        ("direct", direct),
        ("timed", timed),
        ("small", small),
        ("large", large),
        ("logger", logger),
        ("stats", stats),
    ];
    if is_benchmark() && has(&["btt", "fio", "nbdkit", "qemu-nbd", "taskset", "time", "timeout"]) {
        println!("| Work | iolog | Peer | Floor | Result | Goal |\n|---|---|---|---|---|---|");
        parts.into_iter().filter(|part| is_chosen(part.0)).for_each(|part| part.1());
    }
}
