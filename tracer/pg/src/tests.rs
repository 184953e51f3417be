//! The rows hold together. `live` compares them with real servers.

use crate::wait_event::{Name, name, parse};
use crate::{VERSIONS, Version, WaitEvent};

#[test]
fn every_version_that_is_tested_has_a_row_of_its_own() {
    assert!(VERSIONS.iter().map(|version| version.major).eq(xtask::versions::ALL));
    for version in VERSIONS {
        assert_eq!(Version::of_magic(version.wal.magic).map(|it| it.major), Some(version.major));
    }
}

#[test]
fn every_version_has_the_waits_that_are_looked_for() {
    for &Version { major, wait_events, .. } in VERSIONS {
        let names = Vec::from_iter(wait_events.lines().map(|line| parse(line).expect(line).1));
        assert_eq!(names.iter().filter(|name| name.is_buffer_pin()).count(), 1, "on {major}");
        for event in [
            "RecoveryApplyDelay",
            "RecoveryConflictSnapshot",
            "RecoveryPause",
            "RecoveryRetrieveRetryInterval",
            "RecoveryWalStream",
            "WalReceiverMain",
            "WalReceiverUpstreamCatchup",
        ] {
            assert!(names.iter().any(|name| name.event == event), "{event} on {major}");
        }
    }
}

#[test]
fn a_number_means_different_things_in_different_versions() {
    let io = |number: u32, major| name(WaitEvent(0x0A00_0000 | number), Some(major));
    assert_eq!(io(15, 14), Some(Name { class: "IO", event: "DataFileRead" }));
    assert_eq!(io(15, 18), Some(Name { class: "IO", event: "CopyFileRead" }));
}

#[test]
fn what_is_not_known_has_no_name() {
    for (event, major) in [
        (0, Some(18)),
        (0x0A00_0000, None),
        (0x0A00_0000, Some(13)),
        (0x0A00_0000, Some(99)),
        (0x0100_0000, Some(18)),
        (0x0200_0000, Some(18)),
        (0x0A01_0000, Some(18)),
        (u32::MAX, Some(18)),
    ] {
        assert_eq!(name(WaitEvent(event), major), None, "{event:#x} on {major:?}");
    }
}
