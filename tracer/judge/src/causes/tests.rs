//! Makes the manual's page of causes from their files.

use std::fs;

use super::Cause;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const MARK: &str = "<!-- The rest of this page is made from tracer/judge/src/causes. Change it there. -->\n";

/// The comment that opens a cause's file.
fn page(cause: Cause) -> String {
    let source = fs::read_to_string(format!("{CRATE}/src/causes/{}.rs", cause.word())).unwrap();
    source
        .lines()
        .map_while(|line| line.strip_prefix("//!"))
        .map(|line| format!("{}\n", line.trim()))
        .collect()
}

#[test]
fn the_manual_has_the_page_of_each_cause() {
    let row = |cause: Cause| {
        let (word, rule) = (cause.word(), cause.rule());
        format!("| [`{word}`](#{word}) | `{}` | {}. |\n", rule.stage.word(), rule.title)
    };
    let section = |cause: Cause| format!("\n### {}\n\n{}", cause.word(), page(cause));
    let made = format!(
        "{MARK}\n| Cause | Stage | What it means |\n|---|---|---|\n{}\n## Each cause\n{}",
        String::from_iter(Cause::ALL.map(row)),
        String::from_iter(Cause::ALL.map(section))
    );
    let path = format!("{CRATE}/../../docs/causes.md");
    let old = fs::read_to_string(&path).unwrap();
    let new = old.split(MARK).next().unwrap().to_owned() + &made;
    if std::env::var_os("FADVISE_TRACE_ACCEPT").is_some() {
        return fs::write(path, new).unwrap();
    }
    assert!(old == new, "docs/causes.md is out of date: run this test with FADVISE_TRACE_ACCEPT=1");
}

#[test]
fn each_trouble_says_what_to_do_and_has_a_recording() {
    let lacks = |cause: &Cause| {
        let is_recorded =
            fs::exists(format!("{CRATE}/../tests/data/causes/{}.fadvise", cause.word())).unwrap();
        !is_recorded || cause.is_trouble() && !page(*cause).contains("What to do: ")
    };
    assert_eq!(Vec::from_iter(Cause::ALL.into_iter().filter(lacks)), []);
}
