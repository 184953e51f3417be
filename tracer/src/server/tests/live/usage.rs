//! Starves a real standby of its CPU and its disk, and reads who is said to take them.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use evidence::{Sample, Taker, Usage};
use xtask::cluster::Pair;
use xtask::process::Run;
use xtask::versions::one;

use super::{Running, pair, sample_until, target_of};

fn script(pair: &Pair, text: &str) -> Result<Running> {
    let mut shell = Command::new("sh");
    shell.args(["-c", text]).current_dir(pair.root()).stderr(Stdio::null());
    Ok(Running(shell.spawn()?))
}

fn usage(sample: &Sample) -> Option<&Usage> {
    sample.look.as_ref()?.usage.as_ref()
}

fn taker<'a>(sample: &'a Sample, process: &Running) -> Option<&'a Taker> {
    usage(sample)?.takers.iter().find(|taker| taker.process.pid.0 == process.0.id())
}

#[test]
fn a_hog_on_the_same_cpu_is_named_and_one_on_another_is_not() -> Result<()> {
    let pair = pair(one(17), &[])?;
    pair.queue(|| pair.primary.sql("create table t as select generate_series(1, 400000)"))?;
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let mut cpus = (0..rustix::thread::CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu));
    let (ours, other) = cpus.next().zip(cpus.next()).context("this needs two CPUs")?;
    let spin = |cpu| script(&pair, &format!("exec taskset -c {cpu} sh -c 'while :; do :; done' secret"));
    let (hog, bystander) = (spin(ours)?, spin(other)?);
    let startup = pair.standby.startup_pid()?.to_string();
    Command::new("taskset").args(["-pc", &ours.to_string(), &startup]).text()?;
    Command::new("chrt").args(["--idle", "-p", "0", &startup]).text()?;
    // Sessions share a CPU equally where the kernel groups them, whatever their processes' priority.
    let _ = fs::write(format!("/proc/{startup}/autogroup"), "19");
    pair.resume()?;

    let sample = sample_until(&mut target_of(&pair.standby)?, "the hog", |it| Ok(taker(it, &hog).is_some()))?;
    let (found, usage) = (taker(&sample, &hog).unwrap(), usage(&sample).unwrap());
    assert_eq!((&*found.process.name, found.process.in_server, found.disk_bytes), ("sh", false, 0));
    assert!(found.cpu_nanos > 0 && found.cpu_nanos <= usage.cpu_nanos, "{usage:?}");
    assert!(taker(&sample, &bystander).is_none_or(|it| it.cpu_nanos == 0), "{usage:?}");
    Ok(())
}

#[test]
fn short_lived_readers_under_the_same_limit_count_for_their_parent() -> Result<()> {
    let pair = pair(one(16), &[("shared_buffers", "1MB")])?;
    pair.primary.script(&[
        "create table t with (fillfactor = 10) as select generate_series(1, 50000) n",
        "vacuum t",
    ])?;
    pair.catch_up()?;
    pair.queue(|| pair.primary.sql("update t set n = 0 where n % 20 = 0"))?;
    pair.standby.evict()?;
    fs::write(pair.root().join("big"), vec![1; 4 << 20])?;
    fs::File::open(pair.root().join("big"))?.sync_all()?;
    pair.standby.limit_read_iops(Some(50))?;
    let read = "while :; do dd if=big of=/dev/null iflag=direct bs=64k count=2; done";
    let join = format!("echo $$ >{}/cgroup.procs", pair.standby.cgroup()?.display());
    let (hog, outsider) = (script(&pair, &format!("{join}; {read}"))?, script(&pair, read)?);
    pair.resume()?;

    let reads = |sample: &Sample| Ok(taker(sample, &hog).is_some_and(|it| it.disk_bytes > 0));
    let sample = sample_until(&mut target_of(&pair.standby)?, "the hog", reads)?;
    let (found, usage) = (taker(&sample, &hog).unwrap(), usage(&sample).unwrap());
    assert!(found.process.name == "sh" && found.disk_bytes <= usage.disk_bytes, "{usage:?}");
    assert!(taker(&sample, &outsider).is_none_or(|it| it.disk_bytes == 0), "{usage:?}");
    Ok(())
}
