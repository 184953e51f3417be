//! Tells whether a process's cgroup is frozen, in cgroup v1 or v2.

use std::fs::File;
use std::sync::Arc;

use super::cgroup::Lineage;
use super::counters::reread;
use super::mounts::View;
use super::process::Process;

pub(super) struct Freezer {
    views: Arc<[View]>,
    /// The text of `/proc/PID/cgroup` for which the files were opened. A process can be moved at any time.
    membership: String,
    files: Vec<File>,
}

impl Freezer {
    pub(super) fn new(views: Arc<[View]>) -> Self {
        Self { views, membership: String::new(), files: Vec::new() }
    }

    /// A cgroup counts from the moment that it is told to freeze: one process that waits for a disk can keep it from
    /// ever getting there.
    pub(super) fn holds(&mut self, process: &Process) -> bool {
        let membership = process.text("cgroup").unwrap_or_default();
        if membership != self.membership {
            let [v1, v2] =
                ["freezer", ""].map(|it| Lineage::of(process.pid, &membership, it, &self.views).cgroups);
            // These two include the cgroups above, also those that are out of sight.
            let states = [(v1.first(), "freezer.state"), (v2.first(), "cgroup.events")];
            let orders = v2.iter().filter_map(|cgroup| cgroup.open("cgroup.freeze"));
            self.files = states.into_iter().filter_map(|(own, name)| own?.open(name)).chain(orders).collect();
            self.membership = membership;
        }
        let is_frozen =
            |text: &str| Some(text.lines().any(|it| ["FROZEN", "FREEZING", "frozen 1", "1"].contains(&it)));
        self.files.iter().any(|file| reread(file, is_frozen) == Some(true))
    }
}
