//! The report is small, and draws itself in a browser whatever text the log holds.

use iolog_tests::outside::has;
use iolog_tests::scratch::Scratch;
use serde_json::json;

use crate::support::{jsonl, scratch};

/// Points at the first chart, and notes whether the page is wider than the window.
const PROBE: &str = r#"<script>
    const chart = document.querySelector("svg"), box = chart.getBoundingClientRect();
    chart.dispatchEvent(new PointerEvent("pointermove", {clientX: box.left + 80, clientY: box.top + 99}));
    document.body.dataset.fits = document.documentElement.scrollWidth <= innerWidth;
</script>"#;

/// The page's elements once its scripts have run without an error.
fn shown(scratch: &Scratch, logs: &str) -> String {
    scratch.ok(&format!("iolog report {logs} -o page.html --force"));
    scratch.write("probed.html", [scratch.read("page.html"), PROBE.into()].concat());
    // As root it does not start with its sandbox.
    let sandbox = if scratch.ok("id -u").stdout == "0\n" { "--no-sandbox" } else { "" };
    let browser = scratch.ok(&format!(
        "chromium --headless {sandbox} --disable-gpu --disable-quic --no-first-run --disable-sync \
         --disable-background-networking --disable-component-update --user-data-dir=profile \
         --enable-logging=stderr --window-size=500,900 --dump-dom probed.html"
    ));
    assert!(!browser.stderr.contains(":CONSOLE"), "{}", browser.stderr);
    assert!(browser.stdout.contains(r#"data-fits="true""#));
    browser.stdout[..browser.stdout.find("<script").unwrap()].to_owned()
}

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

#[test]
fn chromium_draws_it_without_a_script_error() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    ["ext4.blktrace.0", "ext4.blktrace.1", "ext4.logwrites.gz"]
        .iter()
        .for_each(|name| scratch.copy_data(name, name));
    scratch.write("crowded", crowded_log());
    scratch.write("empty", jsonl("header"));
    let page = shown(&scratch, "ext4 crowded");
    assert_eq!(page.matches("<svg").count(), 14);
    assert!(page.contains("&lt;img src=x") && !page.contains("<img") && !page.contains('\u{202e}'));
    assert!(page.contains("B ÷ A") && page.contains("changes: ") && !page.contains("NaN"));

    let page = shown(&scratch, "ext4.logwrites.gz empty");
    assert!(page.contains("Unknown: the log does not say") && !page.contains("NaN"));
}
