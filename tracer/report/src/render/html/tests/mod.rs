//! Tests what the page keeps of a trace, and how a browser shows it.

#[cfg(feature = "live-tests")]
mod browser;
#[cfg(feature = "live-tests")]
mod page;

use evidence::{Clock, SECOND};
use judge::Listener;

use super::*;
use crate::render::staged::{BEGINNING, HOSTILE, Incident};
use crate::{Change, Event, Happening, Interval, SettingChange};

fn analyse(incident: &Incident) -> (Report, History) {
    let mut history = History::default();
    (incident.analyse(Some(History::INTERVAL), &mut history), history)
}

fn page(incident: &Incident) -> String {
    let (report, history) = analyse(incident);
    document(&report, history)
}

#[test]
fn a_day_fits_in_two_megabytes_and_its_columns_add_up() {
    let day = Incident {
        ticks: 4320,
        tick_nanos: 20 * SECOND,
        prefetches: 30,
        relations: 4,
        ..Incident::default()
    };
    let (report, history) = analyse(&day);
    assert!((150..=400).contains(&history.columns.len()));
    let wasted: u64 = history.columns.iter().map(|column| column.prefetches.wasted_reads).sum();
    assert!(wasted > 50_000);
    assert_eq!(Some(wasted), report.figures.disk.relations.wasted_reads);
    let page = document(&report, history);
    assert_eq!(page.matches("class=\"chart blocks\"").count(), PLOTTED_RELATIONS);
    assert!(page.len() < 1_000_000, "{} bytes", page.len());
}

#[test]
fn hostile_names_add_no_markup_and_no_control_characters() {
    let [plain, hostile] =
        ["plain", HOSTILE].map(|name| page(&Incident { name, fixed: false, ..Incident::default() }));
    assert_eq!(plain.matches(['<', '>', '"']).count(), hostile.matches(['<', '>', '"']).count());
    assert!(!hostile.contains(|it| it != '\n' && evidence::quote::is_active(it)));
}

#[test]
fn a_burst_in_a_week_of_broken_traces_keeps_its_height() {
    struct Last(Option<Interval>);
    impl Listener for Last {
        fn interval(&mut self, interval: &Interval) {
            self.0 = Some(Interval { devices: Vec::new(), ..interval.clone() });
        }
    }
    let mut last = Last(None);
    Incident::default().analyse(Some(SECOND), &mut last);
    let mut interval = last.0.unwrap();
    let mut history = History::default();
    for minute in 0..7 * 24 * 60 {
        let (figures, height) = (&mut interval.figures, if minute == 5000 { 9000 } else { 10 });
        figures.from = BEGINNING.plus(minute * 60 * SECOND);
        (figures.to, figures.probes) = (figures.from.plus(SECOND), None);
        (figures.replay.backlog_bytes, figures.disk.relations.relation_reads) = (Some(height), Some(height));
        history.interval(&interval);
    }
    assert!(history.columns.len() <= 400);
    let bursts = history.columns.iter().filter(|it| it.backlog == Some(9000) && it.disk_reads.peak == 9000.0);
    assert_eq!(bursts.count(), 1);
    assert!(history.columns.iter().all(|column| column.gap.is_some()));
    assert_eq!(history.columns[0].disk_reads.mean(), Some(10.0));
}

#[test]
fn a_flapping_walreceiver_leaves_room_for_a_setting() {
    let mut history = History::default();
    let setting =
        Happening::SettingChanged(SettingChange { name: "", from: String::new(), to: String::new() });
    for what in std::iter::repeat_n(Happening::WalreceiverUp, 1000).chain([setting]) {
        history.event(&Event { at: BEGINNING, clock: Clock::Utc, what });
    }
    assert!(history.unmarked > 900);
    assert_eq!(history.marks.len() as u64 + history.unmarked, 1001);
    assert_eq!(history.marks.last().unwrap().kind, Change::SettingChanged);
}
