//! Each parser reads back what the kernel or PostgreSQL would write, and survives anything else.

use std::path::Path;

use evidence::{Bounds, Lsn, Sizes};
use proptest::prelude::*;

use crate::server::cgroup::{Direction, Limit, cgroup_for, parse_io_counter, parse_io_max, parse_throttle};
use crate::server::counters::parse_device;
use crate::server::files::{Control, inner_uid, parse_lock_file, user_name};
use crate::server::find::configuration_folders;
use crate::server::mounts::Mount;
use crate::server::process::parse_syscall;
use crate::server::quotas::parse_cpu_max;
use crate::server::segments::last_of_run;
use crate::server::storage::charges_nfs;
use crate::server::title::{Role, Title};

/// A control file with the float at `format`, the sizes of WAL at `wal` and the CRC at `crc`.
fn control_file(control: &Control, (format, wal, crc): (usize, usize, usize)) -> Vec<u8> {
    let mut bytes = vec![0; 8192];
    let mut put = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
    put(0, &control.system_identifier.to_ne_bytes());
    put(format, &1_234_567_f64.to_ne_bytes());
    put(format - 28, &control.primary_limits.map(u32::to_ne_bytes).concat());
    let Sizes { block_bytes, segment_blocks, wal_page_bytes, wal_segment_bytes } = control.sizes;
    let words = [control.catalog_version, block_bytes, segment_blocks, 32, wal_page_bytes, wal_segment_bytes];
    for (at, word) in [12, format + 8, format + 12, format + 16, wal, wal + 4].into_iter().zip(words) {
        put(at, &word.to_ne_bytes());
    }
    let sum = crc32c::crc32c(&bytes[..crc]);
    bytes[crc..crc + 4].copy_from_slice(&sum.to_ne_bytes());
    bytes
}

#[test]
fn nfs_is_trusted_only_on_kernels_that_charge_its_reads() {
    let trusted = [[6, 1, 22], [6, 2, 9], [6, 3, 0], [6, 12, 0], [7, 0, 0]];
    let doubted = [[4, 18, 0], [5, 14, 0], [5, 19, 17], [6, 0, 30], [6, 1, 0], [6, 1, 21], [6, 2, 8]];
    assert!(trusted.iter().all(|it| charges_nfs(it)) && !doubted.iter().any(|it| charges_nfs(it)));
}

proptest! {
    #![proptest_config(xtask::seeded(128))]

    #[test]
    fn a_title_gives_its_role_whatever_the_cluster_is_called(
        name in proptest::option::of("(startup|walreceiver|: |[ -~]){1,12}"), segment in "[0-9A-F]{24}", lsn: u64,
    ) {
        let startup = Role::Startup { conflict: false };
        for (rest, role) in [
            ("startup ".to_owned(), startup),
            (format!("startup recovering {segment}"), startup),
            (format!("startup waiting for {segment}"), startup),
            (format!("startup recovering {segment} waiting"), Role::Startup { conflict: true }),
            ("walreceiver ".to_owned(), Role::Walreceiver { streaming: None }),
            (format!("walreceiver streaming {}", Lsn(lsn)), Role::Walreceiver { streaming: Some(Lsn(lsn)) }),
            ("startup recovering [local] waiting".to_owned(), Role::Other),
            ("walreceiver streaming [local] ".to_owned(), Role::Other),
            ("alice shop [local] startup".to_owned(), Role::Other),
            ("checkpointer ".to_owned(), Role::Other),
        ] {
            let prefix = name.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
            let cmdline = format!("postgres: {prefix}{rest}\0\0\0");
            prop_assert_eq!(Title::parse(&cmdline), Some(Title { cluster_name: name.as_deref(), role }));
        }
    }

    #[test]
    fn a_control_file_is_read_in_each_layout_unless_it_is_damaged(
        system_identifier: u64, catalog_version: u32, primary_limits: [u32; 5], block in 10..=15u32, segment in 20..=30u32,
        layout in proptest::sample::select(&[(208, 224, 288), (208, 224, 292), (216, 236, 304)]), bit in 0..288 * 8usize,
    ) {
        let sizes = Sizes { block_bytes: 1 << block, wal_segment_bytes: 1 << segment, ..Sizes::default() };
        let control = Control { system_identifier, catalog_version, sizes, primary_limits, bounds: Bounds::default() };
        let mut bytes = control_file(&control, layout);
        prop_assert_eq!(Control::parse(&bytes), Some(control));
        prop_assert_eq!(Control::parse(&bytes[..bit / 8]), None);
        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert_eq!(Control::parse(&bytes), None);
    }

    #[test]
    fn a_lock_file_gives_the_port_and_the_socket(port: u16, folder in "[ -~]{0,20}") {
        let text = format!("7\n/data\n1700000000\n{port}\n{folder}\n*\n  1  2\nready   \n");
        prop_assert_eq!(parse_lock_file(&text), (Some(port), Some(folder).filter(|folder| !folder.is_empty())));
    }

    #[test]
    fn a_user_is_named_through_a_map(outer in 0..1u32 << 31, offset in 1..65_536u32, name in "[a-z_]{1,9}") {
        let map = format!("         0 {outer:10}          1\n         1 {:10}      65535\n", outer + 1);
        prop_assert_eq!(inner_uid(&map, outer + offset), Some(offset));
        prop_assert_eq!(inner_uid(&map, outer + 65_536), None);
        let passwd = format!("root:x:0:{offset}::/:/bin/sh\n\n{name}:x:{offset}:0::/:/bin/sh\n");
        prop_assert_eq!(user_name(&passwd, offset), Some(name));
    }

    #[test]
    fn a_mount_is_read_with_its_escapes(id: u32, point in r"/(\\040| - |[a-zé\\ \t\n]){0,12}", tags in "( shared:1){0,2}") {
        let escape = |letter: char| if "\\ \t\n".contains(letter) { format!("\\{:03o}", letter as u8) } else { letter.into() };
        let escaped: String = point.chars().map(escape).collect();
        let mount = Mount::parse(&format!("{id} 1 8:1 /sub {escaped} rw{tags} - xfs /dev/sda1 rw,a=b\\054c")).unwrap();
        prop_assert_eq!((mount.id, &*mount.device, &*mount.filesystem), (id.into(), "8:1", "xfs"));
        prop_assert_eq!(&mount.options, &["rw", "a=b,c"]);
        prop_assert_eq!(mount.shows(Path::new("/sub/x")), Some(Path::new(&point).join("x")));
        prop_assert_eq!(mount.shows(Path::new("/subway")), None);
    }

    #[test]
    fn limits_are_read_in_both_versions(iops: Option<u64>, bytes: u64, path in "/[a-z:/]{0,12}") {
        let limit = |iops, bytes| Limit { device: "8:0".into(), iops, bytes };
        let riops = iops.map_or("max".into(), |iops| iops.to_string());
        let io_max = format!("8:0 rbps={bytes} wbps=1 riops={riops} wiops=2\n");
        prop_assert_eq!(parse_io_max(&io_max, Direction::Read), [limit(iops, Some(bytes))]);
        prop_assert_eq!(parse_io_max(&io_max, Direction::Write), [limit(Some(2), Some(1))]);
        let quotas = ["max 100000\n", "-1\n 100000\n", "25000 50000\n"].map(|text| parse_cpu_max(text).map(|it| it.millicores));
        prop_assert_eq!(quotas, [None, None, Some(500)]);
        prop_assert_eq!(parse_throttle("8:0 7\n", &format!("8:0 {bytes}\n")), [limit(Some(7), None), limit(None, Some(bytes))]);
        let (hybrid, unified) = (format!("0::/\n3:cpu,blkio:{path}\n"), format!("1:name=x:/\n0::{path}\n"));
        prop_assert_eq!(cgroup_for("blkio", &hybrid), Some((true, Path::new(&path))));
        prop_assert_eq!(cgroup_for("blkio", &unified), Some((false, Path::new(&path))));
    }

    #[test]
    fn a_cgroup_s_reads_are_those_of_the_one_disk(reads: u64) {
        let version_1 = format!("8:16 Read 5\n8:1 Write 9\n8:1 Read {reads}\nTotal 21\n");
        let version_2 = format!("8:16 rbytes=1 rios=3\n8:1 rbytes=8192 wbytes=0 rios={reads} wios=0\n");
        for (text, key) in [(version_1, " Read "), (version_2, " rios=")] {
            prop_assert_eq!(["8:1", "9:0"].map(|disk| parse_io_counter(&text, disk, key)), [reads, 0]);
        }
    }

    #[test]
    fn a_disk_and_a_call_are_read(user: u64, kernel: u32) {
        let device = parse_device("sda", &format!("  {user}  1 {kernel} 2")).filter(|read| read.read_nanos == Some(2_000_000)).map(|read| (read.reads, read.bytes));
        prop_assert_eq!(device, Some((user, u64::from(kernel) * 512)));
        prop_assert_eq!(parse_syscall(&format!("17 0x3 {user:#x} 0x2000 0x0 0x1 0x2 0x3 0x4\n")), Some((17, [3, user, 8192, 0])));
        prop_assert_eq!(parse_syscall("-1 0x1 0x2\n").or(parse_syscall("running\n")), None);
    }

    #[test]
    fn a_command_line_names_its_configuration(folder in "/[a-z ]{1,9}") {
        for arguments in [format!("-D\0{folder}"), format!("-D{folder}"), format!("-D\0.\0--config-file={folder}/p.conf")] {
            let cmdline = format!("/bin/postgres\0-k\0/run\0{arguments}\0");
            prop_assert_eq!(Vec::from_iter(configuration_folders(&cmdline)), [Path::new(&folder)]);
        }
    }

    #[test]
    fn the_end_of_a_run_is_found_with_few_probes(first in 0..1u64 << 60, length in 0..100_000u64, shift in 10..=30u32) {
        let (last, mut probes) = (first + (length << shift), 0);
        prop_assert_eq!(last_of_run(first, 1 << shift, |at| { probes += 1; at <= last }), last);
        prop_assert!(probes <= 2 * (length + 1).ilog2() + 1);
        prop_assert!(last_of_run(first, 1 << shift, |_| true) > last);
    }

    #[test]
    fn no_text_upsets_a_parser(text in r"(postgres: |startup| - |\\|0x|[0-9]{1,21}|[ :()/=,é\n\x00-]){0,24}") {
        let _ = (parse_lock_file(&text), user_name(&text, 1), inner_uid(&text, 1), parse_syscall(&text));
        let _ = (parse_io_max(&text, Direction::Read), parse_cpu_max(&text), parse_throttle(&text, &text), cgroup_for("blkio", &text));
        let _ = (parse_device("", &text), Mount::parse(&text), parse_io_counter(&text, "", " "));
        prop_assert_eq!(Title::parse(&text).is_some(), text.starts_with("postgres: "));
    }
}
