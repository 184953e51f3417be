//! Logs that have passed through a tool which puts something before each line.

use evidence::Pid;
use proptest::prelude::*;

use super::captures::LOGS;
use super::*;

/// `N` stands for the line's number, and `SS` for a second that goes with it.
const PREFIXES: [&str; 41] = [
    // journalctl: short, short-precise, short-iso, short-full, short-monotonic, short-unix.
    "Dec 29 03:17:SS db-1 strace[4711]: ",
    "déc.  9 03:17:SS.123456 db-1 sh[4711]: ",
    "2026-12-29T03:17:SS+01:00 db-1 strace[4711]: ",
    "Tue 2026-12-29 03:17:SS CET db-1 strace[4711]: ",
    "[  N.123456] db-1 strace[4711]: ",
    "17985142SS.123456 db-1 strace[4711]: ",
    // kubectl, a container runtime's own file, and docker compose.
    "2026-12-29T03:17:SS.123456789Z ",
    "2026-12-29T03:17:SS.123456789+01:00 ",
    "[pod/pg-1/postgres] ",
    "[pod/pg-1/postgres] 2026-12-29T03:17:SS.123456789Z ",
    "2026-12-29T03:17:SS.123456789Z stderr F ",
    "\x1b[36mstandby-1  | \x1b[0m",
    // ts, and its like.
    "Dec 29 03:17:SS ",
    "2026-12-29 03:17:SS ",
    "2026-12-29 03:17:SS,123 ",
    "2026-12-29T03:17:SS ",
    "29.12.2026 03:17:SS ",
    "[03:17:SS] ",
    // date, and others that end in a number.
    "Tue Dec 29 03:17:SS UTC 2026 ",
    "Wed Dec  9 03:17:SS AM CEST 2026 ",
    "Tue Dec 29 03:17:SS -05 2026 ",
    "Tue Dec 29 03:17:SS 2026 ",
    "Tue, 29 Dec 2026 03:17:SS +0100 ",
    "2026-12-29 03:17:SS +0100 ",
    "2026-12-29 03:17:SS +05:30 ",
    "2026-12-29 03:17:SS.123 -05 ",
    "2026-12-29 03:17:SS.123-05 ",
    "2026-12-29T03:17:SS-0500 ",
    // Mail, a diff and a comment.
    "> ",
    ">> > ",
    "+",
    "# ",
    // cat -n, nl, bat, and grep with -n, -H and -A.
    "     N\t",
    "N  ",
    "  N │ ",
    "N:",
    "N-",
    "logs/strace.4711:N:",
    ">      N\t",
    "N\tN\t",
    "N:Dec 29 03:17:SS db-1 strace[4711]: ",
];

fn prefixed(log: &str, prefix: &str, first: usize) -> String {
    let line = |(number, line): (usize, &str)| {
        let prefix = prefix.replace('N', &number.to_string()).replace("SS", &format!("{:02}", number % 60));
        format!("{prefix}{line}\n")
    };
    (first..).zip(log.lines()).map(line).collect()
}

#[test]
fn a_log_with_a_prefix_gives_the_same_observations() {
    let with_pids = capture("strace.txt").lines().skip(1).map(|line| format!("29    {line}\n")).collect();
    for log in LOGS.iter().map(|(name, ..)| capture(name)).chain([with_pids]) {
        let log = Vec::from_iter(log.lines().take(80)).join("\n") + "\n";
        let clean = seen(&log);
        for prefix in PREFIXES {
            let log = prefixed(&log, prefix, 1);
            assert!(seen(&log) == clean, "{}", &log[..500]);
        }
    }
}

#[test]
fn quotes_may_change_their_depth_and_hold_stacks() {
    let log = capture("strace.txt");
    let quoted = log.lines().enumerate().map(|(at, line)| {
        format!("{}{line}\n>  > /usr/lib/libc.so.6(pread+0x13) [0xf6283]\n>\n", "> ".repeat(at % 3))
    });
    assert_eq!(seen(String::from_iter(quoted)), seen(&log));
}

#[test]
fn no_frame_of_a_stack_makes_a_gap() {
    let frames = " > unexpected_backtracing_error [0xc0]\n > too many stack frames\n > [stack]() [0x1f]\n \
                  > open() [0x4a2f]\n > No DWARF information found\n > [vdso](time+0x9) [0x9] time.c:12\n";
    let log = capture("strace.txt");
    let stacked = String::from_iter(log.lines().take(80).map(|line| format!("{line}\n{frames}")));
    let clean = seen(String::from_iter(log.split_inclusive('\n').take(80)));
    for prefix in ["", "> ", "pg-1 | "] {
        assert!(seen(prefixed(&stacked, prefix, 1)) == clean, "{prefix}");
    }
    assert_eq!(seen(prefixed(&format!("{log}some left out\n{log}"), "> ", 1)).gaps(), [0]);
}

#[test]
fn a_number_or_a_time_before_a_pid_does_not_merge_processes() {
    let log = capture("strace.txt");
    let both = |line| format!("[pid  2026] {line}\n[pid  4712] close(5) = 0\n");
    let log = String::from_iter(log.lines().skip(1).take(80).map(both));
    for prefix in ["node 3 ", "03:17:SS ", "Tue Dec 29 03:17:SS UTC 2026 "] {
        assert!(seen(prefixed(&log, prefix, 1)) == seen(&log), "{prefix}");
    }
}

#[test]
fn the_prefix_is_taken_off_beyond_the_beginning() {
    let log = capture("strace.txt");
    let filler = format!("write(2, \"{}\", 9) = 9\n", "x".repeat(1 << 19)).repeat(33);
    let log = format!("{log}{filler}{log}");
    assert_eq!(seen(prefixed(&log, "N\t", 1)), seen(&log));
}

#[test]
fn the_logs_of_two_sources_are_not_taken_for_one() {
    let log = capture("strace.txt");
    let both = prefixed(&log, "pg-1 | ", 1) + &prefixed(&log, "pg-2 | ", 1);
    assert!(refusal(both, &Options::default()).contains("like `pg-1 |`, and some like `pg-2 |`"));
}

#[test]
fn calls_in_another_form_are_not_left_out_in_silence() {
    let log = capture("strace.txt");
    let others = prefixed(&log.lines().skip(1).take(9).collect::<Vec<_>>().join("\n"), "db1: ", 1);
    for mixed in [format!("{others}{log}"), format!("{log}{others}")] {
        assert!(seen(mixed).says("9 lines could not be read"));
    }
    let json = log.lines().map(|line| format!("{{\"log\":{line:?}}}\n"));
    assert!(refusal(String::from_iter(json), &Options::default()).contains("within JSON"));
}

#[test]
fn pids_that_follow_one_another_are_not_line_numbers() {
    let log = capture("strace.txt");
    let log: String =
        log.lines().skip(1).map(|line| format!("7 getpid() = 7\n8 {line}\n9 getpid() = 9\n")).collect();
    assert_eq!(seen(log).start().server.pid, Some(Pid(8)));
}

proptest! {
    #![proptest_config(xtask::seeded(48))]

    #[test]
    fn any_label_and_line_number_come_off(
        flavour in 0..LOGS.len(), first in 0..2_000_000usize,
        prefix in r"(> ?){0,3}( {0,4}N[\t:] ?)?(\[[g-z][a-z0-9/.-]{0,9}\] |[a-z][a-z0-9_.-]{0,9}(: ?| +\| ))?",
    ) {
        let log = capture(LOGS[flavour].0);
        prop_assert!(seen(prefixed(&log, &prefix, first)) == seen(&log));
    }
}
