//! An archive in which a promotion has left the old primary's last segments behind.

use proptest::prelude::*;

use super::*;

/// The new timeline's WAL, the old one's, and the line of the history file.
fn forked() -> (Writer, Writer, String) {
    let mut new = wal(2);
    let line = format!("1\t{}\tno recovery target specified\n", Lsn(new.position));
    new.promote(2);
    (write_until(new.with(&[Entry::change(0, 8)]), START + 2 * SEGMENT + 1), wal(4), line)
}

fn archive_of_both(new: &Writer, old: &Writer) -> TempDir {
    let folder = archive(new);
    (0..4).for_each(|number| put(folder.path(), &name(1, number), bytes(old, 1, number)));
    folder
}

#[test]
fn the_latest_timeline_is_followed_unless_another_is_asked_for() {
    let (new, old, line) = forked();
    let folder = archive_of_both(&new, &old);
    put(folder.path(), "00000002.history", &line);
    let mut latest = cluster(folder.path());
    Seen::of(&mut latest).is_all_of(&new);
    let unread = latest.wal.unread().to_vec();
    assert!(matches!(&unread[..], [it] if it.reason.starts_with("Timeline 1 has 2.0 MiB")), "{unread:?}");
    let asked = |timeline| Cluster::in_paths(&[folder.path().into()], Some(timeline)).next().unwrap();
    Seen::of(&mut asked(1).unwrap()).is_all_of(&old);
    assert_eq!([1, 2].map(|it| lacks(&asked(it).unwrap())), [[], []]);
    assert!(asked(3).err().unwrap().to_string().contains("It has: 1, 2"));

    let command = format!("cp {}/%f %p", folder.path().display());
    let from = [Some(Bound::Lsn(Lsn(START))), None];
    let mut fetched = Cluster::by_command(&command, from, None, false).unwrap();
    Seen::of(&mut fetched).is_all_of(&new);
    assert_eq!(fetched.wal.unread(), unread);
    Seen::of(&mut Cluster::by_command(&command, from, Some(1), false).unwrap()).is_all_of(&old);
}

#[test]
fn a_position_is_found_after_old_history_files_have_expired() {
    for (timeline, has_history) in [(4, true), (100, true), (4, false)] {
        let (writer, folder) = (wal(2), tempfile::tempdir().unwrap());
        (0..2).for_each(|number| put(folder.path(), &name(timeline, number), bytes(&writer, 1, number)));
        if has_history {
            put(folder.path(), &format!("{timeline:08X}.history"), "1\t0/100000\n2\t0/200000\n");
        }
        let (command, from) = (copying(folder.path()), Bound::Lsn(Lsn(START)));
        let mut cluster = Cluster::by_command(&command, [Some(from), None], None, false).unwrap();
        Seen::of(&mut cluster).is_all_of(&writer);
        assert_eq!((cluster.timeline, lacks(&cluster)), (Some(timeline), vec![]));
    }
}

#[test]
fn an_archive_and_a_server_are_one_cluster_just_after_a_failover() {
    let (new, went_on, line) = forked();
    for (old, expected) in [(wal(2), vec![]), (went_on, vec![Lack::OtherTimeline])] {
        let (archive, server) = (archive(&old), tempfile::tempdir().unwrap());
        (1..3).for_each(|number| put(server.path(), &name(2, number), bytes(&new, 2, number)));
        put(server.path(), "00000002.history", &line);
        let both = [archive.path(), server.path()];
        assert_eq!(clusters(&both).len(), 1 + expected.len());
        fs::create_dir(server.path().join("archive_status")).unwrap();
        let [Ok(cluster)] = &mut clusters(&both)[..] else { panic!("not one cluster") };
        Seen::of(cluster).is_all_of(&new);
        assert_eq!(lacks(cluster), expected);
    }
}

#[test]
fn a_timeline_that_is_no_ancestor_is_passed_over() {
    let mut writer = wal(2);
    let line = format!("1\t{}\n", Lsn(writer.position));
    writer.promote(3);
    let writer = write_until(writer, START + 2 * SEGMENT + 1);
    let folder = archive(&writer);
    put(folder.path(), "00000003.history", line);
    put(folder.path(), &name(2, 0), "a trial restore");
    Seen::of(&mut cluster(folder.path())).is_all_of(&writer);
}

#[test]
fn without_its_history_a_timeline_takes_over_at_its_first_segment() {
    let (new, old, _) = forked();
    let folder = archive_of_both(&new, &old);
    for trouble in ["00000002.history is missing", "line 1 is not a timeline and an LSN"] {
        let mut cluster = cluster(folder.path());
        Seen::of(&mut cluster).is_all_of(&new);
        assert!(cluster.notes[0].contains(trouble), "{:?}", cluster.notes);
        put(folder.path(), "00000002.history", "one two");
    }
}

proptest! {
    #![proptest_config(xtask::seeded(256))]

    #[test]
    fn a_history_reads_the_same_however_it_was_saved(
        steps in prop::collection::vec((1..4u32, 1..1u64 << 34), 1..6),
        mark in "\u{feff}?", between in "\t| {1,3}", end in "(\tat restore point \"é\")? ?\r?\n(\r?\n|# a remark\n)?",
    ) {
        let (mut text, mut timeline, mut lsn, mut forks) = (mark, 1, 0, Vec::new());
        for (step, bytes) in steps {
            lsn += bytes + SEGMENT;
            text += &format!("{timeline}{between}{}{end}", Lsn(lsn));
            forks.push((lsn, timeline, timeline + step));
            timeline += step;
        }
        let lineage = crate::archive::read_history(timeline, text.as_bytes()).unwrap();
        for (lsn, old, new) in forks {
            let at = |lsn| lineage.timeline_at(Lsn(lsn), SEGMENT as u32);
            prop_assert_eq!((at(lsn / SEGMENT * SEGMENT - 1), at(lsn / SEGMENT * SEGMENT)), (old, new));
        }
    }
}
