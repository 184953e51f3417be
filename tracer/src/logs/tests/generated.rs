//! Random calls in random flavours, and random damage.

use evidence::logs::listing;
use evidence::{File, SECOND, Sizes, Syscall, Time, WaitEvent};
use proptest::prelude::*;

use super::*;

#[derive(Clone, Copy, Debug)]
struct Flavour {
    perf: bool,
    /// None, leading or bracketed.
    pid: usize,
    /// `-ttt`, `-tt` or `-r`.
    clock: usize,
    hex: bool,
    raw: bool,
    /// Whether every call is split over two lines.
    split: bool,
}

#[derive(Clone, Debug)]
struct Planned {
    name: &'static str,
    filenumber: u32,
    offset: u64,
    data: Vec<u8>,
    wait_micros: u64,
    micros: u64,
    fails: bool,
}

prop_compose! {
    fn flavours()(
        perf: bool, pid in 0..3usize, clock in 0..3usize, hex: bool, raw: bool, split: bool,
    ) -> Flavour {
        Flavour { perf, pid, clock, hex, raw, split }
    }
}

prop_compose! {
    fn planned()(
        name in prop::sample::select(&["fadvise64", "fadvise64_64", "pread64", "pwrite64"][..]),
        filenumber: u32, block in prop_oneof![Just(0), 0..131_072u64],
        data in r#"("|\\|\) = 0|, |[<>(\n0é]){0,12}"#,
        wait_micros in 0..3_000_000u64, micros in 0..3_000_000u64, fails: bool,
    ) -> Planned {
        Planned { name, filenumber, offset: block * 8192, data: data.into(), wait_micros, micros, fails }
    }
}

impl Flavour {
    fn escaped(self, bytes: &[u8], also: &[u8]) -> String {
        let escape = |byte: &u8| match byte {
            _ if self.hex => format!("\\x{byte:02x}"),
            b' '..=b'~' if !also.contains(byte) && *byte != b'\'' => byte.escape_ascii().to_string(),
            _ => format!("\\{byte:03o}"),
        };
        bytes.iter().map(escape).collect()
    }

    fn strace(self, call: &Planned, path: &str, start: u64, before: u64) -> String {
        let seconds = |micros: u64| format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000);
        let head = |micros: u64, delta| {
            let minutes = micros / 60_000_000;
            let of_day =
                format!("{:02}:{:02}:{:0>9}", minutes / 60 % 24, minutes % 60, seconds(micros % 60_000_000));
            let time = [seconds(micros), of_day, seconds(delta)];
            format!("{}{:>13} ", ["", "77   ", "[pid    77] "][self.pid], time[self.clock])
        };
        let Planned { name, offset, micros, .. } = call;
        let arguments = match (name.starts_with('f'), self.raw) {
            (true, true) => format!("{offset}, 8192, 0x3"),
            (true, false) => format!("{offset}, 8192, POSIX_FADV_WILLNEED"),
            (false, _) => format!("\"{}\"..., 8192, {offset}", self.escaped(&call.data, b"")),
        };
        let resumed = format!(" <unfinished ...>\n{}<... {name} resumed>", head(start + micros, *micros));
        let (middle, delta) = if self.split { (&*resumed, call.wait_micros) } else { ("", start - before) };
        let path = self.escaped(path.as_bytes(), b"<>");
        format!(
            "{}{name}(8<{path}>, {middle}{arguments}) = {} <{}>\n",
            head(start, delta),
            call.result().1,
            seconds(*micros)
        )
    }

    fn perf(self, call: &Planned, path: &str, start: u64) -> String {
        let millis = |micros: u64| {
            format!("{:3}{}{:03}", micros / 1000, if self.hex { ',' } else { '.' }, micros % 1000)
        };
        let head =
            |took: &str| format!("{} ({took}): {}", millis(start), ["", "77 ", "a/b (c)/77 "][self.pid]);
        let offset =
            |label| if call.offset == 0 { String::new() } else { format!(", {label}: {}", call.offset) };
        let arguments = match call.name.starts_with('f') {
            true => format!(
                "{}, len: 8192, advice: {}",
                offset("offset"),
                if self.raw { "3" } else { "WILLNEED" }
            ),
            false => format!(", buf: 0x7f00, count: 8192{}", offset("pos")),
        };
        let (name, result, finished) =
            (call.name, call.result().1, head(&format!("{} ms", millis(call.micros))));
        let text = format!("{name}(fd: 8<{path}>{arguments})");
        match self.split {
            true => {
                format!("{}{text}   ...\n{finished} ... [continued]: {name}())  = {result}\n", head("      "))
            }
            false => format!("{finished}{text}   = {result}\n"),
        }
    }
}

impl Planned {
    fn result(&self) -> (i32, &str) {
        match (self.fails, self.name.starts_with('f')) {
            (true, _) => (-5, "-1 EIO (Input/output error)"),
            (false, true) => (0, "0"),
            (false, false) => (8192, "8192"),
        }
    }
}

proptest! {
    #![proptest_config(xtask::seeded(96))]

    #[test]
    fn printed_calls_are_read_back(
        flavour in flavours(), folder in r#"(/[a-z]("|\) = 0|, |[>( é\-]){0,4}){1,2}"#,
        mut plan in prop::collection::vec(planned(), 1..12),
    ) {
        plan[0].name = "fadvise64";
        // Five seconds before a midnight.
        let mut now = if flavour.perf { 0 } else { [1_800_000_000, 86_395, 0][flavour.clock] * 1_000_000 };
        let (mut log, mut expected, mut before) = (String::new(), Vec::new(), now);
        for call in &plan {
            let (start, path) = (now + call.wait_micros, format!("{folder}/base/5/{}", call.filenumber));
            log += &match flavour.perf {
                true => flavour.perf(call, &path, start),
                false => flavour.strace(call, &path, start, before),
            };
            (before, now) = (start, start + call.micros);
            let syscall = Syscall::named(call.name);
            expected.push(Call {
                start: Time(start * (SECOND / 1_000_000)),
                nanos: call.micros * 1000,
                syscall,
                operation: Operation::of(syscall),
                object: File::at(&path, |_| None).unwrap().object(call.offset, &Sizes::default()),
                result: call.result().0,
                disk_bytes: None,
                splits: 0,
                wait_event: WaitEvent::default(),
            });
        }
        let seen = seen(&log);
        prop_assert_eq!(seen.calls(), expected, "{}", log);
        prop_assert_eq!(&seen.start().server.data_directory, &Some(folder));
    }

    #[test]
    fn a_damaged_log_is_refused_or_gives_one_trace_in_order(
        name in prop::sample::select(vec![
            "strace.txt", "strace-f-ttt-T-y.txt", "strace-r-y-x-s0-verbose.txt", "perf.txt",
        ]),
        with_wal: bool,
        edits in prop::collection::vec(
            (any::<prop::sample::Index>(), 0..9usize, r#"[-"\\<>(),=.:\[\]?\n x]{0,3}|9{1,20}|F{1,8}|\PC"#),
            0..120,
        ),
    ) {
        let mut log = capture(name).into_bytes();
        for (place, length, text) in edits {
            let at = place.index(log.len());
            log.splice(at..log.len().min(at + length), text.bytes());
        }
        if let Ok(seen) = observe(&log, &if with_wal { with_archive() } else { Options::default() }) {
            prop_assert!(seen.calls().is_sorted_by_key(|call| call.start));
            prop_assert!(seen.start().server.sizes.plausible());
            prop_assert!(matches!(seen.facts().last(), Some(Fact::End { .. })), "no end");
        }
    }

    #[test]
    fn random_bytes_are_neither_a_log_nor_a_listing(
        start in prop::sample::select(vec![&b""[..], b"\x1f\x8b\x08\0", b"\xff\xfe", b"pread64("]),
        bytes in prop::collection::vec(1..=255u8, 0..300),
    ) {
        let bytes = [start, &bytes].concat();
        prop_assert!(observe(&bytes, &Options::default()).is_err());
        prop_assert!(listing::parse(&bytes[..]).is_err());
    }
}
