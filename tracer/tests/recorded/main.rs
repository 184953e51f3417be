//! The built program on recordings of real standbys. It needs no root and no server.

mod causes;
mod cluster;
mod compare;
mod jobs;
mod probing;
mod program;
mod states;

use anyhow::Result;

use crate::program::{Traced, program, real, report};
use crate::states::States;

#[test]
fn each_call_has_a_class_and_the_reads_are_the_kernels() -> Result<()> {
    States::kept().each_call_has_a_class_and_the_reads_are_the_kernels()
}

#[test]
fn the_incident_is_harmful_with_and_without_a_cap() -> Result<()> {
    States::kept().the_incident_is_harmful_with_and_without_a_cap()
}

#[test]
fn without_images_a_scan_is_converted_and_random_reads_are_not() -> Result<()> {
    States::kept().without_images_a_scan_is_converted_and_random_reads_are_not()
}

#[test]
fn the_estimate_is_near_a_run_with_prefetch_off() -> Result<()> {
    States::kept().the_estimate_is_near_a_run_with_prefetch_off()
}

#[test]
fn a_range_is_taken_as_people_write_it() -> Result<()> {
    let path = States::kept().recording("idle");
    let json = |arguments: &[&str]| {
        report(&path, &[&["--format=json"], arguments].concat()).map(|run| run.summary())
    };
    let all = json(&[])?;
    let start = all["start"].as_str().unwrap();
    assert_eq!(json(&["--from=+1s", "--to=+2.5s"])?["seconds"], 1.5);
    let later = json(&["--from=+1s"])?["start"].as_str().unwrap().to_owned();
    for (from, to) in [(start, &later[..]), (&start[11..16], &later[11..23])] {
        let seconds = real(&json(&["--from", from, "--to", to])?["seconds"]);
        assert!((seconds - 1.0).abs() < 0.002, "{from} to {to} gave {seconds} s");
    }
    for (range, words) in
        [(["--from=+1h", "--to=+2h"], "nothing was traced"), (["--from=+2s", "--to=+1s"], "not after")]
    {
        let run = report(&path, &range)?;
        assert!(run.status == Some(1) && run.stderr.contains(words), "{run:?}");
    }
    Ok(())
}

#[test]
fn wrong_usage_is_status_2() -> Result<()> {
    for (arguments, words) in [
        (&["--pid=0"][..], "--pid"),
        (&["--pid=1", "-D", "/"], "cannot be used with"),
        (&["--duration=soon"], "such as 500ms"),
        (&["--duration=0"], "such as 500ms"),
        (&["--interval=1ms"], "100ms or more"),
        (&["--fail-on=sunny"], "harmful"),
        (&["--no-sql", "--dsn=x"], "cannot be used with"),
        (&["report"], "<PATH>"),
        (&["report", "x", "--from=noon"], "+5m"),
    ] {
        let run = Traced::of(program().args(arguments))?;
        assert!(run.status == Some(2) && run.stdout.is_empty() && run.stderr.contains(words), "{run:?}");
    }
    Ok(())
}
