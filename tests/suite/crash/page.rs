//! `iolog crash --report`

use iolog_tests::browser::Browser;
use iolog_tests::outside::has;

use crate::support::{jsonl, scratch};

/// Each line of the first cause's history.
fn history(browser: &mut Browser) -> serde_json::Value {
    let line = "item => item.querySelector('code') ? `${item.className} ${item.children[1].textContent}` : item.textContent";
    browser.value(&format!("all('section:first-of-type li').map({line})"))
}

#[test]
fn it_draws_what_was_kept_and_lost_and_where_the_sync_belongs() {
    if !has(&["chromium"]) {
        return;
    }
    let scratch = scratch();
    let earlier: String = (1..=20).map(|id| format!("start {id} flush; complete {id}; ")).collect();
    scratch.write(
        "disk.log",
        jsonl(&format!(
            r#"header disk_size=1024 write_payload="data"; {earlier}start 21 write offset=0 data="YQ=="; complete 21;
            start 22 write offset=512 data="Yg=="; complete 22; start 23 flush; complete 23"#
        )),
    );
    scratch
        .run("iolog crash disk.log --report disk.html -- sh -c 'grep -q a $0 || ! grep -q b $0' {}")
        .status(1);
    let mut browser = Browser::start(&scratch);
    browser.open("disk.html");
    browser.look("crash-of-disk");
    let lines = history(&mut browser);
    assert_eq!(lines[0], "16 steps not shown");
    assert_eq!(
        lines.as_array().unwrap()[4..],
        [
            "synced flush",
            "lost write 0+1",
            "A flush that makes request 21 durable by here would rule out this state.",
            "kept write 512+1",
            "unfinished flush",
            "power cut"
        ]
    );

    scratch.write(
        "folder.log",
        jsonl(
            r#"header folder=true write_payload="data"; base op="chmod" object=0 path="." mode="755";
            name id=1 op="create" object=1 path="<img>" mode="644" error=0;
            start 2 write object=1 offset=0 data="YQ=="; complete 2;
            name id=3 op="rename" path="<img>" to="done" error=0; start 4 flush object=0; complete 4"#,
        ),
    );
    scratch.run("iolog crash folder.log --report folder.html -- sh -c 'test ! -e $0/done || grep -q a $0/done' {}").status(1);
    browser.open("folder.html");
    assert_eq!(
        history(&mut browser).as_array().unwrap()[1..5],
        [
            "lost write <img> 0+1",
            "Add an fsync of <img> here.",
            "kept rename <img> -> done",
            "power cut"
        ]
    );
    assert!(browser.texts("img, script").is_empty());
    browser.look("crash-of-folder");
    browser.prefer("dark");
    browser.resize(360, 800);
    browser.look("crash-narrow");
}

#[test]
fn an_earlier_page_is_replaced_whatever_happens_and_no_other_file_is() {
    let scratch = scratch();
    scratch.write("log", jsonl(r#"header disk_size=512 write_payload="data"; start 1 write offset=0 data="YQ=="; complete 1"#));
    let page = || String::from_utf8(scratch.read("page.html")).unwrap();
    scratch.ok("iolog crash log --report page.html -- true {}");
    assert!(page().contains("No state that was checked fails") && page().contains("exhaustive"));
    scratch.run("iolog crash missing --report page.html -- true {}").status(2);
    assert!(page().contains("trouble: missing") && !page().contains("No state"));
    scratch.run("iolog crash log --report log -- true {}").status(2).says("no HTML page");
    scratch.pipe("log", "iolog crash - --report page.html -- true {}").status(2).says("not a pipe");
}

#[test]
fn it_tells_of_writes_that_were_short_or_failed_and_of_a_shard() {
    let scratch = scratch();
    let log = r#"header disk_size=1024 write_payload="data"; start 1 write offset=0 data="YWE="; complete 1 error=5
        start 2 write offset=512 data="YmI="; complete 2 transferred=1; start 3 flush; complete 3"#;
    scratch.write("log", jsonl(log));
    scratch
        .run("iolog crash log --report page.html -- sh -c 'grep -q a $0 || ! grep -q b $0' {}")
        .status(1);
    let page = String::from_utf8(scratch.read("page.html")).unwrap();
    assert!(page.contains("lost</b><code>write 0+2, which fails<"), "{page}");
    assert!(page.contains("kept</b><code>write 512+2, of which 1 bytes are written<"), "{page}");
    scratch.ok("iolog crash log --shard 1/2 -- true {}").says("exhaustive within this shard");
}
