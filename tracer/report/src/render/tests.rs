//! Keeps the two promises: recordings of every format version open whole, and JSON fields stay.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use evidence::{Call, Fact, Observation, SECOND, Server, recording};
use judge::prefetch::classify::Fate;
use judge::{Analyzer, Listener, Options};
use serde_json::Value;

use super::json;
use crate::{Event, Interval, Note, Report};

/// Collects all the JSON that a live trace with `--events` would print.
#[derive(Default)]
struct Lines {
    lines: Vec<String>,
    notes: Vec<Note>,
}

impl Listener for Lines {
    fn interval(&mut self, interval: &Interval) {
        self.lines.push(json::interval(interval, &std::mem::take(&mut self.notes)));
    }

    fn event(&mut self, event: &Event) {
        self.notes.push(Note::of(event));
    }

    fn call(&mut self, call: &Call, fate: Option<&Fate>) {
        self.lines.push(json::event(&json::Event::new(call, fate, &Server::default())));
    }
}

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data").join(name)
}

/// The lines for a kept recording, of which the summary is the last.
fn replay(name: &str) -> Vec<Value> {
    let (mut analyzer, mut lines) = (None::<Analyzer>, Lines::default());
    let mut observe = |observation: &Observation| match (&mut analyzer, observation) {
        (Some(analyzer), _) => analyzer.observe(observation, &mut lines),
        (None, Observation::Fact(fact)) if let Fact::Start(start) = &**fact => {
            analyzer = Some(Analyzer::new(start, Options { interval: Some(SECOND), ..Options::default() }));
            std::ops::ControlFlow::Continue(())
        }
        (None, _) => panic!("{observation:?} comes before the start"),
    };
    recording::read(fs::File::open(data(name)).unwrap(), None, &mut observe).unwrap();
    lines.lines.push(json::summary(&analyzer.unwrap().findings().map(Report::of).unwrap()));
    lines.lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Adds the path and the type of every value that is not null.
fn add_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(object) => {
            return object
                .iter()
                .for_each(|(key, value)| add_fields(&format!("{path}.{key}"), value, fields));
        }
        Value::Array(items) => {
            return items.iter().for_each(|item| add_fields(&format!("{path}[]"), item, fields));
        }
        Value::Null => "",
        Value::Bool(_) => " boolean",
        Value::Number(_) => " number",
        Value::String(_) => " string",
    };
    fields.insert(format!("{path}{kind}"));
}

#[test]
fn a_recording_of_version_1_opens_whole() {
    let summary = replay("version-1.fadvise").pop().unwrap();
    let expected: Value = serde_json::from_slice(&fs::read(data("version-1.json")).unwrap()).unwrap();
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(summary.pointer(pointer), Some(value), "{pointer}");
    }
    assert!(summary["missing"].as_array().unwrap().iter().all(|missing| missing["what"] != "input"));
    assert_eq!(summary["jobs"], serde_json::json!([]));
    assert!(summary["missing"].as_array().unwrap().iter().any(|missing| missing["what"] == "jobs"));
}

#[test]
fn the_json_has_the_fields_that_were_accepted() {
    let mut fields = BTreeSet::new();
    for line in ["version-1.fadvise", "version-1-never.fadvise"].into_iter().flat_map(replay) {
        add_fields(line["type"].as_str().unwrap(), &line, &mut fields);
    }
    let fields: String = fields.iter().flat_map(|field| [field, "\n"]).collect();
    if std::env::var_os("FADVISE_TRACE_ACCEPT").is_some() {
        fs::write(data("json-fields.txt"), &fields).unwrap();
    }
    assert!(
        fs::read_to_string(data("json-fields.txt")).unwrap() == fields,
        "the JSON has changed. Run this test with FADVISE_TRACE_ACCEPT=1, and check that the diff only adds lines"
    );
}
