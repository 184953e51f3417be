//! Drives a headless Chromium through its `DevTools` protocol, on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

/// Chromium reads descriptor 3 and writes 4. Its sandbox does not run as root, and it resolves no host.
const LAUNCH: &str = r#"
browser=$(command -v chromium || command -v chromium-browser || command -v google-chrome) || exit
exec "$browser" --headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking \
    --host-resolver-rules='MAP * ~NOTFOUND' --no-proxy-server --user-data-dir="$HOME/profile" --remote-debugging-pipe \
    3<&0 4>&1 </dev/null >"$HOME/log" 2>&1"#;

pub(super) struct Browser {
    process: Child,
    messages: Receiver<Value>,
    folder: TempDir,
    session: Option<Value>,
    serial: u64,
    /// Since the page was opened.
    events: Vec<Value>,
}

impl Browser {
    pub(super) fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH]).env("HOME", folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let (pipe, (tell, messages)) = (BufReader::new(process.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            pipe.split(0)
                .map_while(Result::ok)
                .try_for_each(|it| tell.send(serde_json::from_slice(&it).unwrap()))
        });
        let mut browser = Self { process, messages, folder, session: None, serial: 0, events: Vec::new() };
        let target = browser.ask("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.ask("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Network", "Log"] {
            browser.ask(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn next(&mut self) -> Value {
        self.messages.recv_timeout(Duration::from_mins(3)).unwrap_or_else(|_| {
            let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            panic!("Chromium does not answer. Is the package chromium installed? {log}")
        })
    }

    pub(super) fn ask(&mut self, method: &str, parameters: Value) -> Value {
        self.serial += 1;
        let mut request = json!({"id": self.serial, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // If it has gone, the missing answer says so.
        let _ = write!(self.process.stdin.as_ref().unwrap(), "{request}\0");
        loop {
            let message = self.next();
            if message["id"] == self.serial {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    /// Opens `page` as a file, and checks that it asks for nothing else and draws no complaint.
    pub(super) fn open(&mut self, page: &str) {
        let path = self.folder.path().join(format!("{}.html", self.serial));
        std::fs::write(&path, page).unwrap();
        let url = format!("file://{}", path.display());
        self.events.clear();
        self.ask("Page.navigate", json!({"url": url}));
        let loaded = format!("location.href == {} && document.readyState == 'complete'", json!(url));
        xtask::process::wait_for("the page", 120, || Ok(self.evaluate(&loaded) == true)).unwrap();
        let events =
            |method| self.events.iter().filter(move |it| it["method"] == method).map(|it| &it["params"]);
        assert_eq!(
            Vec::from_iter(events("Network.requestWillBeSent").map(|it| &it["request"]["url"])),
            [&json!(url)]
        );
        assert_eq!(events("Log.entryAdded").next(), None);
    }

    /// The value of a JavaScript expression.
    pub(super) fn evaluate(&mut self, expression: &str) -> Value {
        let answer = self.ask(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true}),
        );
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].clone()
    }

    /// The value of `expression` for each element `it` that `selector` finds.
    pub(super) fn each(&mut self, selector: &str, expression: &str) -> Vec<Value> {
        let values = self.evaluate(&format!(
            "[...document.querySelectorAll({})].map(it => {expression})",
            json!(selector)
        ));
        values.as_array().unwrap().clone()
    }

    pub(super) fn texts(&mut self, selector: &str) -> Vec<String> {
        self.each(selector, "it.textContent").iter().map(|text| text.as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        if xtask::process::wait_for("Chromium's end", 20, || Ok(self.process.try_wait()?.is_some())).is_err()
        {
            let _ = self.process.kill();
        }
        let _ = self.process.wait();
    }
}
