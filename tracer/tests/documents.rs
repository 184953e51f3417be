//! Checks the manual against the built program, and the Markdown and HTML reports that it makes of real logs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn report(log: &str, format: &str) -> String {
    let path = format!("{}/tests/data/logs/{log}", env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_fadvise-trace"));
    let output = command.args(["report", &path, "--format", format]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn what_a_log_cannot_show_is_not_drawn_as_zero() {
    let page = report("strace-f-ttt-T-y.txt", "html");
    for chart in ["absent backlog", "absent disk", "absent causes", "chart calls", "chart blocks"] {
        assert!(page.contains(&format!("<figure class=\"{chart}\">")), "{chart}");
    }
    assert!(page.contains("<dt>Wasted disk reads</dt><dd><i>not measured</i>"));
    assert!(report("strace-f-ttt-T-y.txt", "markdown").contains("#### Not measured\n"));
}

#[test]
fn a_log_without_times_has_no_chart_over_time() {
    let page = report("strace.txt", "html");
    assert!(page.contains("The input has no times") && !page.contains("class=\"chart calls\""));
}

/// Each page of the manual, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let files = [ROOT, &format!("{ROOT}/docs")].map(|it| fs::read_dir(it).unwrap()).into_iter().flatten();
    let pages = files.map(|it| it.unwrap().path()).filter(|it| it.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// What a link to this heading has after its `#`.
fn anchor(heading: &str) -> String {
    let kept = |letter: char| letter.is_alphanumeric() || "-_ ".contains(letter);
    heading.replace(|letter| !kept(letter), "").trim().replace(' ', "-").to_lowercase()
}

#[test]
fn every_link_leads_somewhere_and_the_index_has_every_page() {
    let index = fs::read_to_string(format!("{ROOT}/docs/README.md")).unwrap();
    for (path, text) in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        let is_listed = index.contains(&format!("]({name})")) || name == "README.md";
        assert!(is_listed || path.parent() == Some(Path::new(ROOT)), "the index lacks {name}");
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').map_or((link, None), |(file, part)| (file, Some(part)));
            let target =
                fs::read_to_string(if file.is_empty() { path.clone() } else { path.with_file_name(file) });
            let has = |text: &str, part| text.lines().any(|it| it.starts_with('#') && anchor(it) == part);
            assert!(target.is_ok_and(|text| wanted.is_none_or(|part| has(&text, part))), "{name}: {link}");
        }
    }
}

#[test]
fn the_image_that_is_named_is_of_this_version() {
    let daemonset = fs::read_to_string(format!("{ROOT}/tracer/deploy/daemonset.yaml")).unwrap();
    let all = String::from_iter(pages().into_iter().map(|(_, text)| text)) + &daemonset;
    let tags =
        Vec::from_iter(all.split("localhost/fadvise-trace:").skip(1).filter_map(|it| it.lines().next()));
    assert!(
        !tags.is_empty() && tags.iter().all(|tag| tag.starts_with(env!("CARGO_PKG_VERSION"))),
        "{tags:?}"
    );
}

/// The metrics of a `watch` that waits for a server in an empty folder.
#[cfg(target_os = "linux")]
fn metrics() -> anyhow::Result<String> {
    use std::io::{BufRead, BufReader, Write};

    use anyhow::Context;

    let folder = tempfile::tempdir()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_fadvise-trace"));
    command.args(["watch", "--probes=never", "--listen=0", "-D"]).arg(folder.path());
    let mut watch = command.stderr(std::process::Stdio::piped()).spawn()?;
    let mut scrape = || {
        let mut log = BufReader::new(watch.stderr.as_mut().context("no log")?).lines().map_while(Result::ok);
        let address = log.find_map(|line| Some(line.split_once("http://")?.1.replace("/metrics", "")));
        let mut stream = std::net::TcpStream::connect(address.context("watch does not listen")?)?;
        stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n")?;
        Ok(std::io::read_to_string(stream)?)
    };
    let page = scrape();
    watch.kill()?;
    watch.wait()?;
    page
}

#[cfg(target_os = "linux")]
#[test]
fn the_manual_lists_the_metrics_that_watch_serves() -> anyhow::Result<()> {
    const HEAD: &str = "| Metric | Type | Meaning |\n|---|---|---|\n";
    let served = metrics()?;
    let comments = |kind| served.lines().filter_map(move |line| line.strip_prefix(kind)?.split_once(' '));
    let rows = comments("# HELP ").zip(comments("# TYPE "));
    let table =
        String::from_iter(rows.map(|((name, help), (_, kind))| format!("| `{name}` | {kind} | {help} |\n")));
    assert!(table.contains("`fadvise_trace_cause` | gauge"), "{served}");

    // The table ends the page, and what comes before it is written by hand.
    let path = format!("{ROOT}/docs/metrics.md");
    let made = format!("{}{HEAD}{table}", fs::read_to_string(&path)?.split(HEAD).next().unwrap_or_default());
    if std::env::var_os("FADVISE_TRACE_ACCEPT").is_some() {
        fs::write(&path, &made)?;
    }
    assert!(
        fs::read_to_string(&path)? == made,
        "the metrics differ from docs/metrics.md. To accept the change, run \
         `FADVISE_TRACE_ACCEPT=1 cargo test --test documents` and commit what it writes"
    );
    Ok(())
}
