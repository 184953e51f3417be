//! A folder stays within its size, spares what is not its own, and reads as one stream for each standby.

use std::fs;
use std::path::{Path, PathBuf};

use super::disk::{wait_for, write};
use super::*;
use crate::recorder::{Folder, Recorder, Series, list};

const KEEP: u64 = 1_000_000;

fn record(folder: &Folder, label: &str, stream: &[Observation]) {
    let mut recorder = folder.recorder(&server(label)).unwrap();
    write(&mut recorder, stream);
    assert_eq!(recorder.finish(), None);
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn size(folder: &Path) -> u64 {
    files(folder).iter().filter_map(|path| path.metadata().ok()).map(|metadata| metadata.len()).sum()
}

fn stream_of(series: &Series) -> Vec<Observation> {
    let mut stream = Vec::new();
    series.read(None, &mut |done| assert!(done <= series.bytes), &mut keep(&mut stream)).unwrap();
    stream
}

#[test]
fn rollovers_are_invisible_and_each_file_opens_alone() {
    let dir = tempfile::tempdir().unwrap();
    let folder = Folder::open(dir.path(), KEEP).unwrap();
    let (before, after, other) = (trace("../a", 0..20, 400), trace("../a", 22..25, 1), trace("b", 1..4, 1));
    for (label, stream) in [("../a", &before), ("b", &other), ("../a", &after)] {
        record(&folder, label, stream);
    }
    assert!(files(dir.path()).len() > 4);
    for path in files(dir.path()) {
        let got = read(&fs::read(path).unwrap(), None).unwrap();
        assert!(count_traces(&got) == 1 && got.contains(&name(1)));
    }
    fs::copy(&files(dir.path())[1], dir.path().join("copy")).unwrap();

    let [a, b] = &list(dir.path()).unwrap()[..] else { panic!("not two standbys") };
    assert_eq!((&*a.label, a.first, a.last), ("../a", at(0), at(25_000)));
    assert!(stream_of(a) == [before, after].concat());
    assert_eq!(stream_of(b), other);
    let mut done = 0;
    a.read(Some(at(23_000)), &mut |bytes| done = bytes, &mut |_| ControlFlow::Continue(())).unwrap();
    assert_eq!(done, a.bytes);
}

#[test]
fn standbys_share_the_size_and_the_oldest_goes_first() {
    let dir = tempfile::tempdir().unwrap();
    record(&Folder::open(dir.path(), KEEP).unwrap(), "earlier", &trace("earlier", 0..5, 400));
    let folder = wait_for("the lock", || Folder::open(dir.path(), KEEP).ok());
    let mut standbys =
        ["a", "b"].map(|label| (folder.recorder(&server(label)).unwrap(), trace(label, 9..69, 500)));
    for step in 0..10 {
        for (recorder, stream) in &mut standbys {
            write(recorder, stream.chunks(stream.len().div_ceil(10)).nth(step).unwrap());
        }
        let written = |series: &&Series| series.last >= at(13_000 + 6000 * step as u64);
        wait_for("both", || (list(dir.path()).unwrap().iter().filter(written).count() == 2).then_some(()));
        assert!(size(dir.path()) <= KEEP);
    }
    let streams = standbys.map(|(recorder, stream)| {
        assert_eq!(recorder.finish(), None);
        stream
    });
    assert!((KEEP * 7 / 8..=KEEP).contains(&size(dir.path())));
    let all = list(dir.path()).unwrap();
    assert_eq!(all.iter().map(|series| &series.label).collect::<Vec<_>>(), ["a", "b"]);
    for (series, written) in all.iter().zip(streams) {
        let got = stream_of(series);
        assert!(series.first > at(9000) && got[0] == start(&series.label, series.first));
        assert!(events(&written).ends_with(&events(&got)) && note(&got).is_none());
    }
}

#[test]
fn only_what_watch_wrote_is_removed() {
    let dir = tempfile::tempdir().unwrap();
    record(&Folder::open(dir.path(), 2 * KEEP).unwrap(), "a", &trace("a", 0..60, 1000));
    assert!(size(dir.path()) > KEEP);
    let oldest = files(dir.path()).remove(0);
    let foreign = ["incident.fadvise", "link-", "notes-", "trace-", "pipe-"]
        .map(|name| dir.path().join(name.replace('-', "-20200101T000000Z-000.fadvise")));
    fs::copy(&oldest, &foreign[0]).unwrap();
    std::os::unix::fs::symlink(&foreign[0], &foreign[1]).unwrap();
    fs::write(&foreign[2], "notes that are longer than a signature").unwrap();
    assert_eq!(Recorder::create(&foreign[3]).unwrap().finish(), None);
    rustix::fs::mkfifoat(rustix::fs::CWD, &foreign[4], rustix::fs::Mode::RWXU).unwrap();

    let folder = wait_for("the lock", || Folder::open(dir.path(), KEEP).ok());
    assert!(!oldest.exists());
    record(&folder, "b", &trace("b", 70..130, 1000));
    assert!(foreign.iter().all(|path| path.exists()));
    assert_eq!(list(dir.path()).unwrap()[0].bytes, foreign[0].metadata().unwrap().len());
}

#[test]
fn a_series_survives_files_that_grow_or_vanish() {
    let dir = tempfile::tempdir().unwrap();
    let stream = trace("a", 0..40, 400);
    let mut recorder = Folder::open(dir.path(), KEEP).unwrap().recorder(&server("a")).unwrap();
    let (early, late) = stream.split_at(stream.len() * 3 / 4);
    write(&mut recorder, early);
    let series = wait_for("a series", || list(dir.path()).unwrap().pop().filter(|it| it.last > at(28_000)));
    write(&mut recorder, late);
    let got = stream_of(&series);
    assert!(count_traces(&got) == 1 && events(&stream).starts_with(&events(&got)));
    assert_eq!(recorder.finish(), None);

    fs::remove_file(&files(dir.path())[1]).unwrap();
    assert!(stream_of(&series).chunks(1).filter_map(note).any(|note| note.contains("what happened from")));
}

#[test]
fn a_useless_size_and_a_second_watch_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = |keep| format!("{:#}", Folder::open(dir.path(), keep).err().unwrap());
    assert!(refusal(500).contains("1MB or more"));
    let _first = Folder::open(dir.path(), KEEP).unwrap();
    assert!(refusal(KEEP).contains("its own folder"));
}

#[test]
fn a_removed_folder_is_created_again() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("kept");
    let folder = Folder::open(&path, KEEP).unwrap();
    let mut standbys =
        ["a", "b"].map(|label| (folder.recorder(&server(label)).unwrap(), trace(label, 0..20, 1)));
    for (others, (recorder, stream)) in standbys.iter_mut().enumerate() {
        let half = stream.iter().position(|it| *it == tick(at(10_000))).unwrap();
        write(recorder, &stream[..=half]);
        stream.drain(..=half);
        let written = || list(&path).ok()?.iter().filter(|it| it.last >= at(9000)).nth(others).map(drop);
        wait_for("the first half", written);
    }
    wait_for("the removal", || fs::remove_dir_all(&path).ok());
    for (mut recorder, stream) in standbys {
        write(&mut recorder, &stream);
        assert_eq!(recorder.finish(), None);
    }
    let kept = Vec::from_iter(list(&path).unwrap().into_iter().map(|it| (it.label, it.last)));
    assert_eq!(kept, ["a", "b"].map(|label| (label.to_owned(), at(20_000))));
    assert!(folder.lost().is_none() && Folder::open(&path, KEEP).is_err());
}
