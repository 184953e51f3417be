//! Looks behind two of a process's waits: a pause of replay, and a run of a command.

use evidence::{Child, File, Object, Pause, Pid, SECOND, Sizes, WalPage, archiver};
use rustix::fs::Dir;
use rustix::time::{ClockId, clock_gettime};

use super::files::Control;
use super::memory::Memory;
use super::process::{Process, Stat};
use super::root::Root;

/// Bounds the processes of one command that are looked at, and the threads of each.
const MOST_TASKS: usize = 32;

/// `None` unless all that could make resuming dangerous can be read.
///
/// Replay writes the primary's new limits to `pg_control` before it compares them with its own, and pauses.
pub(super) fn pause(memory: &Memory, root: &Root) -> Option<Pause> {
    let low = super::limits::below(super::limits::in_force(memory)?, Control::read(root)?.primary_limits);
    Some(match memory.integer("recoveryTarget")? {
        _ if !low.is_empty() => Pause::SettingsTooLow(low),
        0 if memory.is_true("StandbyMode") => Pause::Requested,
        _ => Pause::RecoveryTarget,
    })
}

/// The command that a process runs, with the segment that its title names.
pub(super) fn child(process: &Process, sizes: &Sizes) -> Option<Child> {
    command(process).map(|child| Child { segment: awaited_segment(process, sizes), ..child })
}

pub(super) fn command(process: &Process) -> Option<Child> {
    let first_child =
        |parent: &Process| Process::open(*children(parent, &parent.pid.to_string()).first()?).ok();
    let line = Vec::from_iter(std::iter::successors(first_child(process), first_child).take(MOST_TASKS));
    let (began, now) = (line.first()?.stat().ok()?.began, clock_gettime(ClockId::Boottime));
    let began = began.saturating_mul(SECOND / rustix::param::clock_ticks_per_second());
    let innermost = line.iter().rev().find_map(|process| process.stat().ok())?;
    Some(Child {
        pid: line[0].pid,
        nanos: (now.tv_sec as u64 * SECOND + now.tv_nsec as u64).saturating_sub(began),
        program: archiver::program(&innermost.comm).unwrap_or_default().to_owned(),
        segment: None,
    })
}

fn awaited_segment(process: &Process, sizes: &Sizes) -> Option<WalPage> {
    let title = process.text("cmdline").ok()?;
    let name = pg::title::awaited_file(&title)?;
    if let Object::Wal(page) = File::at(name, |_| None)?.object(0, sizes) { Some(page) } else { None }
}

/// Whether any thread of any descendant waits for a disk. `None` if no child can be seen.
pub(super) fn children_wait_for_disk(process: &Process) -> Option<bool> {
    let (mut unseen, mut waits) = (children(process, &process.pid.to_string()), None);
    for _ in 0..MOST_TASKS {
        let Some(pid) = unseen.pop() else { break };
        let Ok(child) = Process::open(pid) else { continue };
        for thread in threads(&child) {
            let stat = child.text(&format!("task/{thread}/stat")).ok().as_deref().and_then(Stat::parse);
            waits = waits.max(stat.map(|stat| stat.state == 'D'));
            unseen.extend(children(&child, &thread));
        }
    }
    waits
}

fn threads(process: &Process) -> impl Iterator<Item = String> {
    let entries = process.file("task").ok().and_then(|folder| Dir::new(folder).ok()).into_iter().flatten();
    let names = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.filter(|name| !name.starts_with('.')).take(MOST_TASKS)
}

fn children(process: &Process, thread: &str) -> Vec<Pid> {
    let pids = process.text(&format!("task/{thread}/children")).unwrap_or_default();
    pids.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid)).take(MOST_TASKS).collect()
}
