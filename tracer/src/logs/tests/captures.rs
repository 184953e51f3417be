//! Real logs of one replay, and its WAL.

use std::fs;
use std::io::Write;

use evidence::{Clock, Pid, ReferenceFlags, Source, Time};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

const FULLEST: &str = "strace-f-ttt-T-y.txt";
const MIXED: &str = "strace-f-t-y-all-processes.txt.gz";
pub(super) const LOGS: [(&str, Source, Clock, bool); 7] = [
    ("strace.txt", Source::Strace, Clock::None, false),
    (FULLEST, Source::Strace, Clock::Utc, true),
    ("strace-tt-T-yy-xx-i-n-raw-C.txt", Source::Strace, Clock::TimeOfDay, true),
    ("strace-r-y-x-s0-verbose.txt", Source::Strace, Clock::Relative, false),
    (MIXED, Source::Strace, Clock::TimeOfDay, false),
    ("perf.txt", Source::PerfTrace, Clock::Relative, true),
    ("perf-T-two-processes.txt", Source::PerfTrace, Clock::Relative, true),
];
const SEGMENTS: [&str; 2] = ["000000010000000000000008", "000000010000000000000009"];

/// The references and the calls on files, without their times.
fn replay(seen: Seen) -> Vec<Observation> {
    let timeless = |observation| match observation {
        Observation::Call(call) if call.operation != Operation::Other => {
            Some(Observation::Call(Call { start: Time::default(), nanos: 0, ..call }))
        }
        Observation::Reference(_) => Some(observation),
        _ => None,
    };
    seen.0.into_iter().filter_map(timeless).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A copy of the archive, in which `change` names and alters each segment.
fn archive(change: impl Fn(&str, &mut Vec<u8>) -> String) -> (tempfile::TempDir, Options) {
    let folder = tempfile::tempdir().unwrap();
    for name in SEGMENTS {
        let (packed, mut bytes) = (fs::read(data(&format!("archive/{name}.gz"))).unwrap(), Vec::new());
        decompressed(&packed[..]).unwrap().read_to_end(&mut bytes).unwrap();
        let path = folder.path().join(change(name, &mut bytes));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let options = Options { wal_dir: Some(folder.path().into()), fds: None };
    (folder, options)
}

#[test]
fn every_flavour_gives_the_same_replay() {
    let expected = replay(observe(capture(FULLEST), &with_archive()).unwrap());
    for (name, source, clock, timed) in LOGS {
        let seen = observe(capture(name), &with_archive()).unwrap();
        let start = seen.start();
        assert_eq!((start.source, start.clock, start.timed), (source, clock, timed), "{name}");
        assert_eq!((start.server.major, start.server.sizes.wal_segment_bytes), (Some(15), 1 << 20), "{name}");
        for evidence in [Evidence::Wal, Evidence::Descriptors, Evidence::Names] {
            assert_eq!(seen.missing(evidence), "", "{name}");
        }
        assert_eq!(seen.gaps(), [0u64; 0], "{name}");
        assert_eq!(replay(seen), expected, "{name}");
    }
}

#[test]
fn the_names_of_arguments_change_nothing() {
    let log = capture("strace-N-ttt-T-y.txt");
    let names = ["(fd=", "(dirfd=", " pathname=", " buf=", " offset=", " advice="];
    let plain = names.iter().fold(log.clone(), |log, name| log.replace(name, &name[..1]));
    assert_eq!(seen(&log), seen(plain));
    let prefetched = seen(&log).objects(Operation::Prefetch);
    assert_eq!(prefetched.iter().filter(|object| matches!(object, Object::Block(_))).count(), 15);
}

#[test]
fn each_prefetch_follows_the_image_that_makes_it_needless() {
    let (mut images, mut covered) = (Vec::new(), 0);
    for observation in replay(observe(capture("perf.txt"), &with_archive()).unwrap()) {
        match observation {
            Observation::Reference(it) if it.flags.has(ReferenceFlags::IMAGE) => {
                images.push(Object::Block(it.block));
            }
            Observation::Call(call) if call.operation == Operation::Prefetch => {
                covered += usize::from(images.contains(&call.object));
            }
            _ => {}
        }
    }
    assert_eq!((images.len(), covered), (18, 17));
}

#[test]
fn a_log_alone_shows_its_server_and_says_what_it_lacks() {
    let seen = seen(capture(FULLEST));
    let server = &seen.start().server;
    assert_eq!((server.major, server.sizes.wal_segment_bytes), (Some(15), 1 << 20));
    assert_eq!((server.pid, server.data_directory.as_deref()), (Some(Pid(10500)), Some("/srv/standby")));
    assert!(seen.missing(Evidence::Wal).contains("--wal-dir"));
    assert!(seen.missing(Evidence::DiskReads).contains("fadvise-trace --pid"));
    assert_eq!((seen.missing(Evidence::Input), seen.missing(Evidence::Names)), ("", ""));
    assert_eq!((seen.objects(Operation::Prefetch).len(), seen.objects(Operation::Read).len()), (17, 13));
}

#[test]
fn without_wal_a_resolved_tablespace_gets_a_stand_in() {
    assert!(
        seen(capture("perf.txt")).missing(Evidence::Names).contains(r#"pg_tblspc/1 stands for "/srv/ssd""#)
    );
}

#[test]
fn the_startup_process_is_picked_from_all_of_a_server() {
    let log = capture(MIXED);
    let note = seen(&log).missing(Evidence::Input).to_owned();
    assert!(
        note.starts_with("process 10602 was taken") && note.ends_with("3 other processes left out"),
        "{note}"
    );
    let others: Vec<_> = log.lines().filter(|line| !line.contains("10602")).collect();
    assert!(refusal(others.join("\n"), &Options::default()).contains("none of the 3 processes"));
}

#[test]
fn a_log_as_people_save_it_gives_the_same_observations() {
    for (name, ..) in LOGS {
        let log = capture(name);
        let marked = format!("\u{FEFF}{}", log.replace('\n', "\r\n"));
        let (first, second) = log.as_bytes().split_at(log.len() / 2);
        let variants: [Vec<u8>; 10] = [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
            log.replace('\n', "\r").into(),
            log.replace('\n', "  \n\n    ").into(),
            log.trim_end().into(),
            format!("{}{log}", "\0".repeat(5000)).into(),
            log.replace(" = ", "\u{A0}\x1b[31m=\x1b[m ").into(),
            format!("INC-7: lag (again) = 3 h\n\n```console\n$ sudo strace -p 1\n{log}^C\n```\nAny ideas?")
                .into(),
            [gzip(first), gzip(second)].concat(),
        ];
        let clean = seen(&log);
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(seen(variant), clean, "variant {index} of {name}");
        }
    }
}

#[test]
fn a_cut_off_log_gives_the_calls_before_the_cut() {
    let log = capture(FULLEST);
    let whole = seen(&log).calls();
    let from = log.rfind("pread64(5</srv/standby/pg_wal").unwrap();
    for cut in from..from + 200 {
        let seen = seen(&log[..cut]);
        assert!(whole.starts_with(&seen.calls()), "{cut}");
        assert_eq!(seen.missing(Evidence::Input), "");
    }
}

#[test]
fn a_gzip_file_that_is_cut_or_damaged_gives_what_it_holds_and_says_so() {
    let log = capture(FULLEST);
    let (whole, packed) = (seen(&log).calls(), gzip(log.as_bytes()));
    for cut in (2..packed.len()).rev().step_by(7) {
        match observe(&packed[..cut], &Options::default()) {
            Ok(seen) => assert!(whole.starts_with(&seen.calls()) && seen.says("gzip file is cut")),
            Err(error) => assert!(error.to_string().contains("cut short") && cut < packed.len() / 2, "{cut}"),
        }
    }
    let cut = seen(&packed[..packed.len() * 9 / 10]);
    assert!((20..whole.len()).contains(&cut.calls().len()));
    assert!(cut.missing(Evidence::Input).contains("the gzip file is cut short"));
    let mut damaged = packed.clone();
    damaged[packed.len() - 6] ^= 1;
    assert_eq!(seen(&damaged).calls(), whole);
    assert!(seen(&damaged).missing(Evidence::Input).contains("the gzip file is damaged"));
}

#[test]
fn a_gzipped_segment_that_is_cut_is_named() {
    let (_folder, options) = archive(|name, bytes| {
        *bytes = gzip(bytes);
        bytes.truncate(if name == SEGMENTS[1] { bytes.len() / 20 } else { usize::MAX });
        format!("{name}.gz")
    });
    let seen = observe(capture(FULLEST), &options).unwrap();
    assert!(seen.missing(Evidence::Wal).contains(&format!("{} is cut short", SEGMENTS[1])));
}

#[test]
fn the_usual_layouts_of_wal_are_found() {
    let expected = observe(capture(FULLEST), &with_archive()).unwrap();
    for layout in ["NAME", "pg_wal/NAME", "NAME.partial", "0000000100000000/NAME-0a1b"] {
        let (_folder, options) = archive(|name, _| layout.replace("NAME", name));
        assert_eq!(observe(capture(FULLEST), &options).unwrap(), expected, "{layout}");
    }
}

#[test]
fn the_wrong_wal_is_named_as_such() {
    let log = capture(FULLEST);
    let refused = |(_folder, options): (_, Options)| refusal(&log, &options);
    assert!(refused(archive(|name, _| format!("old-{name}"))).contains("holds no WAL segments"));
    let changed = |change: fn(&mut Vec<u8>)| {
        archive(|name, bytes| {
            change(bytes);
            name.into()
        })
    };
    assert!(refused(changed(|bytes| bytes.fill(7))).contains("do not start like WAL"));
    assert!(refused(changed(|bytes| bytes[0] = 0x18)).contains("WAL of PostgreSQL 18"));
    assert!(
        refused(changed(|bytes| bytes.chunks_mut(8192).for_each(|page| page[25] ^= 1)))
            .contains("another cluster")
    );
    assert!(
        refusal(capture("perf.txt").replace("/1638", "/2638"), &with_archive()).contains("another cluster")
    );

    let (_folder, options) = archive(|name, _| name.replace("09", "0F"));
    assert!(observe(&log, &options).unwrap().missing(Evidence::Wal).contains(SEGMENTS[1]));
}

#[test]
fn what_is_no_log_is_refused_with_its_cause_and_a_remedy() {
    let idle: Vec<_> = capture(FULLEST).lines().take(4).map(|line| format!("{line}\n")).collect();
    let cases: [(Vec<u8>, &str); 9] = [
        (capture("strace-c.txt").into(), "strace -c"),
        (capture("fds-after.txt").into(), "after --fds"),
        (b"\n".into(), "is empty"),
        (b"strace: Process 7 attached\nstrace: Process 7 detached\n".into(), "no call finished"),
        (b"strace: attach: ptrace(PTRACE_SEIZE, 7): Operation not permitted\n".into(), "could not attach"),
        (idle.concat().into(), "does not replay WAL"),
        (b"LOG:  redo starts at 0/8000028\n".into(), "no calls as strace"),
        (vec![b'x'; 17 << 20], "no calls as strace"),
        (b"\x7fELF\x02\x01\x01\0".into(), "binary file"),
    ];
    for (log, cause) in cases {
        let message = refusal(log, &Options::default());
        assert!(message.contains(cause) && message.contains("sudo strace -ttt"), "{cause}: {message}");
    }
    assert!(refusal(b"\xfd7zXZ\0", &Options::default()).contains("xz -dc"));
}
