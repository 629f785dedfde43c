//! A page in Chromium, driven as a person would through the DevTools protocol.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::scratch::{Scratch, wait_for};

/// One tab. Each step fails if the page has logged anything or asked for anything but itself.
pub struct Browser {
    child: Child,
    replies: BufReader<std::process::ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    folder: std::path::PathBuf,
}

impl Browser {
    /// Starts it, with its profile in `scratch`.
    pub fn start(scratch: &Scratch) -> Self {
        // As root it does not start with its sandbox.
        let line = r#"test "$(id -u)" = 0 && set -- --no-sandbox
            exec timeout 300 chromium "$@" --headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                --disable-background-networking --disable-component-update --user-data-dir=profile \
                --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1"#;
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .current_dir(scratch.path(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser =
            Self { child, replies, session: None, last_id: 0, folder: scratch.path("") };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let mut attached = browser
            .call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1200, 1100);
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.clone());
        self.child.stdin.as_ref().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut reply: Value =
                serde_json::from_slice(bytes.strip_suffix(b"\0").expect("Chromium has gone"))
                    .unwrap();
            match reply["method"].as_str() {
                Some("Runtime.exceptionThrown" | "Runtime.consoleAPICalled" | "Log.entryAdded") => {
                    panic!("{reply}")
                }
                Some("Network.requestWillBeSent") => {
                    assert_eq!(reply["params"]["type"], "Document", "{reply}")
                }
                _ if reply["id"] == self.last_id => {
                    assert!(reply["error"].is_null(), "{method}: {reply}");
                    return reply["result"].take();
                }
                _ => {}
            }
        }
    }

    /// Loads a file of the scratch folder afresh. A fragment may follow its name.
    pub fn open(&mut self, name: &str) {
        for url in ["about:blank".into(), format!("file://{}", self.folder.join(name).display())] {
            self.call("Page.navigate", json!({"url": url}));
            wait_for(name, || self.value("document.readyState") == "complete");
        }
    }

    /// What an expression gives, in which `all(selector)` is an array of elements.
    pub fn value(&mut self, expression: &str) -> Value {
        let expression =
            format!("(all => {expression})(selector => [...document.querySelectorAll(selector)])");
        let mut outcome = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true}),
        );
        assert!(outcome["exceptionDetails"].is_null(), "{outcome}");
        outcome["result"]["value"].take()
    }

    /// The text of each element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        serde_json::from_value(
            self.value(&format!("all({selector:?}).map(node => node.textContent)")),
        )
        .unwrap()
    }

    /// Presses the mouse on the first element that matches, and lets it go, at these shares of its width.
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        let node = format!("all({selector:?})[0]");
        let area = self.value(&format!(
            "({node}.scrollIntoView({{block: 'center'}}), {node}.getBoundingClientRect().toJSON())"
        ));
        let [left, top, width, height] =
            ["left", "top", "width", "height"].map(|key| area[key].as_f64().unwrap());
        for (step, share) in [
            ("mouseMoved", from),
            ("mousePressed", from),
            ("mouseMoved", to),
            ("mouseReleased", to),
        ] {
            let (x, y) = (left + share * width, top + height / 2.0);
            self.call(
                "Input.dispatchMouseEvent",
                json!({"type": step, "x": x, "y": y, "button": "left", "clickCount": 1}),
            );
        }
    }

    /// Clicks its middle.
    pub fn click(&mut self, selector: &str) {
        self.drag(selector, 0.5, 0.5);
    }

    /// Presses a key, by its name in the DOM.
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        for step in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({"type": step, "key": key, "text": text, "windowsVirtualKeyCode": code}),
            );
        }
    }

    /// Gives the window this size, and waits until the page has heard of it.
    pub fn resize(&mut self, width: u32, height: u32) {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
        self.value("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    /// Has the user prefer `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    /// Fails if the page is wider than the window or shows a fault of its own. If `IOLOG_SCREENSHOTS` names a
    /// folder, a picture is left there.
    #[track_caller]
    pub fn look(&mut self, name: &str) {
        if let Some(folder) = std::env::var_os("IOLOG_SCREENSHOTS") {
            let picture = self.call("Page.captureScreenshot", json!({}));
            let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), bytes)
                .unwrap();
        }
        assert_eq!(
            self.value("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name}"
        );
        assert_eq!(self.value("(all('main')[0] ?? document.body).innerHTML.match(/.{0,60}(NaN|undefined|Infinity)/)"), Value::Null, "{name}");
    }
}

impl Drop for Browser {
    /// It ends when its input does.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
