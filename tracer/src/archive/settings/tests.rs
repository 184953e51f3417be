//! Settings as a server would take them from its files.

use std::fs;

use proptest::prelude::*;

use super::*;
use pg::conf::assignment;

fn of(files: &[(&str, &str)]) -> Settings {
    let top = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = top.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("TOP", top.path().to_str().unwrap())).unwrap();
    }
    Settings::of_data_directory(&top.path().join("data"), 17, Sizes::default())
}

/// The value, and the end of where it stands.
fn told(settings: &Settings, setting: Setting) -> String {
    let place = if let Origin::File(place) = settings.origin(setting) { place } else { "default" };
    format!("{} {}", setting.show(settings.get(setting)), place.rsplit('/').next().unwrap())
}

#[test]
fn the_last_word_counts_through_includes_alter_system_and_the_command_line() {
    let settings = of(&[
        ("data/postgresql.conf", "effective_cache_size = 1GB"),
        (
            "etc/main.conf",
            "shared_buffers = 1GB\ninclude_if_exists 'none'\ninclude_dir = 'conf.d'\nrecovery_prefetch = on\n\
             recovery_target_timeline = 3",
        ),
        ("etc/conf.d/10.conf", "Shared_Buffers 2GB\nwal_decode_buffer_size = 1MB"),
        ("etc/conf.d/20.conf", "\u{feff}\r\ninclude '../more'\r\n"),
        ("etc/conf.d/30.conf.old", "shared_buffers = 9GB"),
        ("etc/more", "shared_buffers = 393216 # blocks"),
        (
            "data/postgresql.auto.conf",
            "# Do not edit\nrecovery_prefetch = 'false'\nwal_decode_buffer_size = '2MB'",
        ),
        (
            "data/postmaster.opts",
            "/my bin/postgres \"-D\" \"data\" \"-c\" \"config_file=TOP/etc/main.conf\" \"--wal-decode-buffer-size=4MB\"\n",
        ),
    ]);
    let expected = [
        "off postgresql.auto.conf:2",
        "10 default",
        "4MB postmaster.opts",
        "3GB more:1",
        "4GB default",
        " default",
        "latest default",
    ];
    assert_eq!(Setting::ALL.map(|it| told(&settings, it)), expected);
    assert_eq!(settings.troubles, [""; 0]);
}

#[test]
fn what_cannot_be_read_is_told_without_its_text() {
    let text = "include 'postgresql.conf'\ninclude 'none'\nprimary_conninfo = 's3cr\nshared_buffers = 's3cr'";
    let troubles = of(&[("data/postgresql.conf", text)]).troubles.join("\n");
    for part in ["without end", "none cannot be read", "conf:3 is not of the form", "conf:4 is not valid"] {
        assert!(troubles.contains(part) && !troubles.contains("s3cr"), "{troubles}");
    }
    assert!(of(&[]).troubles[0].contains("no postgresql.conf"));
}

#[test]
fn set_takes_postgresqls_units_and_limits() {
    let set = |text: &str| {
        let assignment = Assignment::parse(text)?;
        let mut settings = Settings::defaults(18, Sizes::default());
        settings.assign(std::slice::from_ref(&assignment));
        Ok::<_, String>(settings.get(assignment.0))
    };
    for text in
        ["16384", "128MB", "'128 MB'", "0.125GB", "131072kB", "0x4000", "040000", "134217728B", "128mb"]
    {
        assert_eq!(set(&format!("shared_buffers={text}")), Ok(128 << 20), "{text}");
    }
    assert_eq!(set("WAL_decode_buffer_size = 65536"), Ok(64 << 10));
    assert_eq!((set("debug_io_direct=wal, data"), set("debug_io_direct=wal")), (Ok(1), Ok(0)));
    for text in
        ["shared_buffers=15", "shared_buffers=8TB", "shared_buffers=1G", "shared_buffers", "work_mem=1MB"]
            .into_iter()
            .chain([
                "maintenance_io_concurrency=1001",
                "maintenance_io_concurrency=-1",
                "recovery_prefetch=maybe",
            ])
    {
        assert!(set(text).is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(xtask::seeded(512))]

    #[test]
    fn a_quoted_value_reads_back(value in "[a'\\\\ #=é]{0,8}", between in " |\t?= ?", end in " ?(#.{0,4})?") {
        let line = format!("  A.b{between}'{}'{end}", value.replace('\\', "\\\\").replace('\'', "''"));
        prop_assert_eq!(assignment(&line), Some(Some(("a.b".to_owned(), value))));
    }

    #[test]
    fn a_size_reads_back_as_it_is_shown(blocks in 16..1u64 << 30, shift in 0..20u32) {
        let bytes = (blocks >> shift << shift).max(16) * 8192;
        prop_assert_eq!(Setting::SharedBuffers.read(&show_size(bytes), 8192).ok(), Some(bytes));
    }
}
