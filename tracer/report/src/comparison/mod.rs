//! Two reports side by side. Serialised, it is the comparison of `docs/json.md`: names stay.

pub(crate) mod words;

use evidence::units::{MIB, bytes, count};
use judge::explain::unprobed;
use judge::likeness::{Unlike, unlike};
use serde::Serialize;

use crate::{Device, Report};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub headline: String,
    /// Whether the workloads are. `None` if that is not known.
    pub alike: Option<bool>,
    pub warnings: Vec<String>,
    pub differences: Vec<Difference>,
    pub per_gib: Sides<PerGib>,
    #[serde(skip)]
    pub reports: Sides<Report>,
    /// As they were given.
    #[serde(skip)]
    pub paths: Sides<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Sides<T> {
    pub before: T,
    pub after: T,
}

impl<T> Sides<T> {
    pub fn map<'a, U>(&'a self, each: impl Fn(&'a T) -> U) -> [U; 2] {
        [&self.before, &self.after].map(each)
    }
}

/// Something that both sides know, and that is not the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub name: &'static str,
    pub before: String,
    pub after: String,
}

/// A trace's figures for each GiB of the WAL that it replayed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PerGib {
    /// What the others are divided by. Counts go by the part that was replayed with the probes on.
    pub wal_bytes: Option<u64>,
    pub busy_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub disk_reads: Option<f64>,
    pub disk_bytes: Option<f64>,
    pub wasted_reads: Option<f64>,
    pub fadvise: Option<f64>,
    pub redundant_fadvise: Option<f64>,
    pub pread: Option<f64>,
    pub pwrite: Option<f64>,
    pub block_references: Option<f64>,
    pub transactions: Option<f64>,
}

impl PerGib {
    fn of(report: &Report) -> Self {
        let (figures, disk, workload) = (&report.figures, report.figures.disk.relations, report.workload);
        let wal_bytes = report.replayed_bytes;
        let over = |it: Option<f64>, bytes: Option<u64>| {
            Some(it? * 1024.0 * MIB / bytes.filter(|&it| it > 0)? as f64)
        };
        let each = |it| over(it, wal_bytes);
        let counted = |it: Option<u64>| over(it.map(|it| it as f64), report.probed_bytes);
        Self {
            wal_bytes,
            busy_seconds: each(figures.time.and_then(|it| it.busy_seconds)),
            cpu_seconds: each(figures.time.and_then(|it| Some(it.user_seconds? + it.kernel_seconds?))),
            disk_reads: counted(disk.relation_reads),
            disk_bytes: counted(disk.relation_bytes),
            wasted_reads: counted(disk.wasted_reads),
            fadvise: counted(Some(figures.calls.fadvise.total)),
            redundant_fadvise: counted(Some(
                figures.calls.fadvise.redundant() + report.unknown_but_redundant,
            )),
            pread: counted(Some(figures.calls.pread.relation)),
            pwrite: counted(Some(figures.calls.pwrite)),
            block_references: counted(workload.map(|it| it.references)),
            transactions: counted(workload.map(|it| it.transactions)),
        }
    }
}

impl Comparison {
    pub fn of(reports: Sides<Report>, paths: Sides<String>) -> Self {
        let [before, after] = reports.map(PerGib::of);
        let (per_gib, signs) = (Sides { before, after }, unlike(reports.map(|it| &it.summary)));
        let alike = (!matches!(signs[..], [Unlike::Unknown | Unlike::TooLittle])).then_some(signs.is_empty());
        let [before, after] = reports.map(traits);
        let differences = before.into_iter().zip(after).filter_map(|((name, before), (_, after))| {
            Some(Difference { name, before: before?, after: after? }).filter(|it| it.before != it.after)
        });
        Self {
            headline: words::headline(&per_gib, alike),
            alike,
            warnings: words::warnings(&reports, &signs),
            differences: differences.collect(),
            per_gib,
            reports,
            paths,
        }
    }
}

/// What may differ between two traces, besides their figures.
fn traits(report: &Report) -> Vec<(&'static str, Option<String>)> {
    let (settings, size) = (report.settings, |it: u64| bytes(it as f64));
    let limit = |of: fn(&Device) -> Option<u64>, show: &dyn Fn(u64) -> String| {
        let least = report.devices.iter().filter_map(of).min();
        (!report.devices.is_empty()).then(|| least.map_or("none".to_owned(), show))
    };
    let device = report.devices.first();
    let others = [
        ("wal_decode_buffer_size", settings.wal_decode_buffer_size.map(|it| size(it.into()))),
        ("direct_io", settings.direct_io.map(|it| it.to_string())),
        ("version", report.server.version.clone()),
        ("filesystem", device.and_then(|it| it.filesystem.clone())),
        ("readahead", device.and_then(|it| it.readahead_bytes).map(|it| size(it.into()))),
        ("read_iops_limit", limit(|it| it.read_iops_limit, &count)),
        ("read_bytes_limit", limit(|it| it.read_bytes_limit, &size)),
        ("write_iops_limit", limit(|it| it.write_iops_limit, &count)),
        ("write_bytes_limit", limit(|it| it.write_bytes_limit, &size)),
        ("verdict", Some(unprobed::verdict(&report.figures))),
        ("limited_by", Some(report.figures.limited_by.word().to_owned())),
        ("cause", Some(report.diagnosis.cause.word().to_owned())),
    ];
    settings.reloadable().into_iter().chain(others).collect()
}
