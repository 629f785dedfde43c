//! The report is small, and can be explored in a browser whatever text the log holds.

use iolog_tests::browser::Browser;
use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use serde_json::json;

use crate::support::{jsonl, scratch};

/// As much hostile text as a page has places for, and requests all over the disk.
fn crowded_log() -> String {
    let text = "</script><img src=x onerror=alert(1)>\u{202e}".to_owned() + &"<".repeat(3000);
    let metadata: Vec<_> = (0..100).map(|key| [format!("{key}{text}"), text.clone()]).collect();
    let mut log = format!("{}\n", json!({"event": "header", "metadata": metadata}));
    log += &format!("{}\n", json!({"event": "context", "id": 1, "name": text}));
    for id in 0..3000u64 {
        if id % 10 == 0 {
            log += &format!("{}\n", json!({"event": "mark", "name": text, "time_ns": id << 20}));
        }
        let (op, ns) = (["read", "write"][id as usize % 2], id << 20);
        log += &jsonl(&format!(
            "start {id} {op} offset=0 length={} origin=1 time_ns={ns}",
            1u64 << 40
        ));
        if id > 3 {
            log += &jsonl(&format!("complete {} time_ns={ns}", id - 3));
        }
    }
    log
}

#[test]
fn it_stays_under_2_mb_and_never_replaces_an_input() {
    let scratch = scratch();
    scratch.write("log", crowded_log());
    scratch.write("other", crowded_log());
    scratch.ok("iolog report log other -o page.html");
    assert!(scratch.read("page.html").len() < 2_000_000);
    scratch.run("iolog report log -o page.html").status(2).says("--force");
    scratch.run("iolog report log other -o other --force").status(2);
    let report = scratch.ok("iolog report log --json").json();
    let bins = report["logs"][0]["timeline"]["bins"].as_array().unwrap();
    assert_eq!(
        bins.iter().map(|bin| bin["series"][1]["count"].as_u64().unwrap()).sum::<u64>(),
        1500
    );
}

/// 6,000 requests, 1 ms apart, on two disks and by two processes. Request 4,001 is slow, and 5,001 fails.
fn write_two_disks(scratch: &Scratch, name: &str) {
    let mut log = jsonl(r#"header write_payload="data"; device name="root""#);
    log += &format!("{}\n", json!({"event": "device", "name": "it's data"}));
    log += &jsonl(r#"context 1 pid=10 name="db"; context 2 pid=20 name="backup""#);
    for id in 1..=6000u64 {
        let (op, time_ns) = (["flush", "write", "read"][id as usize % 3], id * 1_000_000);
        let device = ["root", "it's data"][id as usize % 2];
        let mut start = json!({"event": "start", "id": id, "op": op, "device": device, "time_ns": time_ns, "origin": 1 + id / 3001});
        if op != "flush" {
            (start["offset"], start["length"]) = (((1 << 60) + id * 4097).into(), 512.into());
        }
        let (latency_ns, error) =
            (if id == 4001 { 900_000 } else { 100_000 + id % 7 }, if id == 5001 { 5 } else { 0 });
        log += &format!(
            "{start}\n{}\n",
            json!({"event": "complete", "id": id, "time_ns": time_ns + latency_ns, "error": error})
        );
        if id % 2000 == 0 {
            log += &format!(
                "{}\n",
                json!({"event": "mark", "name": format!("phase-{id}"), "time_ns": time_ns + 950_000})
            );
        }
    }
    scratch.write(name, log);
}

/// The page of these logs, open in a browser.
fn explore(scratch: &Scratch, logs: &str) -> Browser {
    scratch.ok(&format!("iolog report {logs} -o page.html --force"));
    let mut browser = Browser::start(scratch);
    browser.open("page.html");
    browser
}

fn count_in_view(browser: &mut Browser) -> u64 {
    let text = browser.texts("#coverage p").remove(0).replace(',', "");
    text.split(' ').find_map(|word| word.parse().ok()).expect(&text)
}

fn choose(browser: &mut Browser, filter: &str, first_letter: &str) {
    browser.value(&format!("all('select[name={filter}]')[0].focus()"));
    browser.press(first_letter);
    browser.value("document.activeElement.blur()");
}

const BARS: &str = "svg[aria-label=Requests] .request";

#[test]
fn a_drag_zooms_every_chart_and_a_click_gives_commands_that_run() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    write_two_disks(&scratch, "log");
    let mut browser = explore(&scratch, "log");
    browser.look("whole");
    assert_eq!((count_in_view(&mut browser), browser.texts(BARS).len()), (6000, 0));
    assert_eq!(
        browser.texts("svg[aria-label=Throughput] .tick")[..4],
        ["500 ms", "1 s", "1.5 s", "2 s"]
    );
    assert_eq!(
        browser.texts("svg[aria-label=Throughput] .label"),
        ["phase-2000", "phase-4000", "phase-6000"]
    );

    browser.drag("svg[aria-label=Latency]", 0.66, 0.68);
    let count = count_in_view(&mut browser);
    assert!((120..145).contains(&count), "{count}");
    assert_eq!(browser.texts(BARS).len() as u64, count);
    let ticks = browser.texts("svg[aria-label=Latency] .tick");
    assert!(ticks.contains(&"4 s".into()) && ticks.len() > 3, "{ticks:?}");
    for chart in ["Throughput", "IOPS", "Queue depth", "Offset", "Requests"] {
        assert_eq!(browser.texts(&format!("svg[aria-label='{chart}'] .tick")), ticks);
    }

    browser.click(&format!("{BARS}[data-event='8006']"));
    browser.look("request");
    let details = browser.texts("#details").remove(0);
    // Past 2^53, where a script's numbers lose digits.
    let bytes = format!("{}+512", (1u64 << 60) + 4001 * 4097);
    for fact in ["read #4001", "900 µs", "backup[20]", "it's data", "phase-4000", &bytes] {
        assert!(details.contains(fact), "{fact}: {details}");
    }
    let commands = browser.texts("#details code");
    assert_eq!(commands[0], "iolog serve log --at event:8007");
    for command in &commands[1..] {
        scratch.write("command", command.replace("iolog", "$IOLOG"));
        scratch.ok("sh command").says("#4001");
    }

    let fragment = browser.value("location.hash");
    browser.open(&format!("page.html{}", fragment.as_str().unwrap()));
    assert_eq!(
        (count_in_view(&mut browser), browser.texts("#details").remove(0)),
        (count, details)
    );
    browser.open("page.html#from=x&to=-5&request=B1&op=%3Cb%3E");
    browser.look("nonsense");
}

#[test]
fn filters_keys_and_links_change_the_view() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    write_two_disks(&scratch, "log");
    let mut browser = explore(&scratch, "log");
    for (filter, letter, count) in [("place", "r", 3000), ("op", "w", 1000), ("process", "d", 500)]
    {
        choose(&mut browser, filter, letter);
        assert_eq!(count_in_view(&mut browser), count, "{filter}");
    }
    assert_eq!(browser.value("location.hash"), "#place=root&op=write&process=db%5B10%5D");
    assert_eq!(browser.texts(&format!("{BARS}.write")).len(), 500);

    // The filters would hide it.
    browser.value("all('.findings a').find(link => link.textContent == 'Show #5001').focus()");
    browser.press("Enter");
    assert!(browser.texts("#details")[0].contains("failed: EIO"));
    assert_eq!(browser.texts(&format!("{BARS}.selected.amiss")).len(), 1);
    for (key, title) in [("n", "write #5002"), ("p", "flush #5001"), ("p", "read #5000")] {
        browser.press(key);
        assert_eq!(browser.texts("#details h3"), [title]);
    }
    browser.press("Escape");
    assert!(browser.texts("#details h3").is_empty());
    for (key, count) in [("0", 6000), ("+", 3000), ("+", 1500), ("ArrowRight", 1500), ("-", 3000)] {
        browser.press(key);
        assert!(count_in_view(&mut browser).abs_diff(count) <= 1, "{key}");
    }
    browser.value("new Promise(done => (addEventListener('popstate', done), history.back()))");
    assert!(count_in_view(&mut browser).abs_diff(1500) <= 1);

    browser.open("page.html");
    browser.press("Tab");
    browser.press("Enter");
    assert!(count_in_view(&mut browser).abs_diff(3000) <= 1);
}

#[test]
fn a_long_log_is_summarised_but_for_its_slowest_requests_and_findings() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    let row = |id: u64| {
        let (latency_ns, error) = (
            if id == 123_456 { 70_000_000 } else { 5000 + id % 977 },
            u64::from(id == 150_001) * 5,
        );
        let op = ["read", "write"][id as usize % 2];
        format!(
            "{},{op},{},4096,{latency_ns},{error},disk-{}\n",
            id * 10_000,
            id * 7919 % 100_003 * 4096,
            id % 30
        )
    };
    let rows: String = (1..=200_000).map(row).collect();
    scratch.write("log.csv", format!("time_ns,op,offset,length,duration_ns,error,device\n{rows}"));
    let mut browser = explore(&scratch, "log.csv");
    browser.look("summarised");
    assert!(browser.texts("#coverage .summarised")[0].contains("kept whole"));
    assert_eq!(browser.texts("select[name=place] option").len(), 1 + 20 + 1);
    // The sums are of all requests: 50,000 writes a second.
    browser.drag("svg[aria-label=IOPS]", 0.5, 0.5);
    let tip = browser.texts("#tip").remove(0);
    assert!(
        tip.contains("write: 50k/s") || tip.contains("write: 49.") || tip.contains("write: 50."),
        "{tip}"
    );

    browser.click(".slowest a");
    assert!(browser.texts("#details")[0].contains("70 ms"));
    // Choosing a disk numbers a table's events anew, so no point can be given with it.
    assert!(browser.texts("#details code")[0].ends_with("+4096 --device=disk-6"));
    browser.click(".findings li:last-child a");
    browser.look("kept-whole");
    assert!(browser.texts("#details")[0].contains("failed: EIO"));
    assert!(browser.texts("#coverage .summarised").is_empty());
    assert!((50..=52).contains(&browser.texts(BARS).len()));
}

#[test]
fn any_two_logs_fit_any_window_and_their_text_stays_text() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    for name in ["ext4.blktrace.0", "ext4.blktrace.1", "ext4.logwrites.gz", "ext4.log"] {
        scratch.copy_data(name, name);
    }
    scratch.copy_data("golden/v1/folder.log", "folder.log");
    scratch.write("crowded", crowded_log());
    scratch.write("empty", jsonl("header"));
    let mut browser = explore(&scratch, "ext4 crowded --level queue");
    assert_eq!(browser.texts("svg").len(), 16);
    browser.click(".slowest a");
    assert!(browser.texts("#details code")[0].ends_with("--level=queue"));
    browser.open("page.html#request=B2");
    let text = browser.texts("main").remove(0);
    assert!(browser.texts("#details")[0].contains("<img src=x") && text.contains("B ÷ A"));
    assert!(browser.texts("img").is_empty() && !text.contains('\u{202e}'));

    let pages =
        ["ext4 crowded", "ext4.log", "folder.log", "ext4.logwrites.gz empty", "empty ext4.log"];
    for (place, logs) in pages.into_iter().enumerate() {
        scratch.ok(&format!("iolog report {logs} -o page.html --force"));
        browser.open("page.html");
        for (scheme, width, background) in
            [("light", 1200, "rgb(255, 255, 255)"), ("dark", 360, "rgb(20, 23, 28)")]
        {
            browser.prefer(scheme);
            browser.resize(width, 1100);
            browser.press("n");
            browser.look(&format!("{place}-{scheme}"));
            assert_eq!(
                browser.value("getComputedStyle(document.body).backgroundColor"),
                background
            );
        }
    }
    assert!(browser.texts("main")[0].contains("Unknown: the log does not say"));
}

#[test]
fn a_view_that_claims_to_be_exact_has_every_request_in_flight() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    // Ten share each tick of the clock, and the last few hundred have overlapping lives.
    let span = |id: u64| [id / 10 * 1000, id / 10 * 1000 + 1 + id * 7919 % 50_000];
    let row = |id: u64| {
        format!(
            "{},read,{},512,{},{},p\n",
            span(id)[0],
            id << 20,
            span(id)[1] - span(id)[0],
            id % 1000 / 30
        )
    };
    let rows: String = (0..120_000).map(row).collect();
    scratch.write("log.csv", format!("time_ns,op,offset,length,duration_ns,pid,name\n{rows}"));
    let mut browser = explore(&scratch, "log.csv");
    let stretches =
        browser.value("JSON.parse(all('#logs')[0].textContent)[0].requests.summary.stretches");
    let stretches: Vec<[u64; 2]> = serde_json::from_value(stretches).unwrap();
    assert!(stretches.len() > 10);
    for [from, to] in stretches.into_iter().step_by(10) {
        let meets = |id: &u64| span(*id)[0] <= to && span(*id)[1] >= from;
        browser.open(&format!("page.html#from={from}&to={to}"));
        assert!(browser.texts(".summarised").is_empty());
        assert_eq!(count_in_view(&mut browser), (0..120_000).filter(meets).count() as u64);
    }
    // The rarest process has no sums of its own.
    browser.open("page.html#process=p[33]");
    assert!(browser.texts(".summarised")[0].contains("no sums for p[33]"));

    scratch.ok("iolog report log.csv --until 1ms -o page.html --force");
    browser.open("page.html");
    assert!(browser.texts("main > p")[0].starts_with("The chosen part of log.csv"));
}

#[test]
fn two_long_logs_with_costly_names_stay_under_10_mb() {
    let scratch = scratch();
    let row =
        |id: u64| format!("{id},read,{},512,{},{id},{}\n", id << 40, id % 9973, "<".repeat(100));
    let rows: String = (0..60_000).map(row).collect();
    scratch.write("log.csv", format!("time_ns,op,offset,length,duration_ns,pid,name\n{rows}"));
    scratch.ok("iolog report log.csv log.csv -o page.html");
    assert!((4_000_000..10_000_000).contains(&scratch.read("page.html").len()));
}
