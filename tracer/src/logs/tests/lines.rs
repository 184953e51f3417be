//! The rarer things that strace and perf print.

use evidence::{Pid, SECOND};

use super::*;

const READ: &str = r#"pread64(5</d/pg_wal/000000010000000000000008>, ""..., 8192, 0) = 8192"#;
const PREFETCH: &str = "fadvise64(8</d/base/5/100>, 0, 8192, POSIX_FADV_WILLNEED) = 0";

fn names(seen: &Seen) -> Vec<&str> {
    seen.calls().iter().map(|call| call.syscall.name()).collect()
}

#[test]
fn time_goes_on_past_midnight_and_a_clock_that_is_set_back() {
    let seconds = |times: [&str; 3]| {
        let calls = seen(times.map(|time| format!("{time} {READ}\n")).concat()).calls();
        calls.iter().map(|call| call.start.0 / SECOND).collect::<Vec<_>>()
    };
    assert_eq!(seconds(["23:59:59.5", "00:00:01.5", "00:00:02.0"]), [86_399, 86_401, 86_402]);
    assert_eq!(seconds(["02:59:59", "02:00:00", "02:00:05"]), [10_799, 10_799, 10_804]);
}

#[test]
fn a_restore_command_does_not_split_the_startup_process() {
    let log = format!(
        "{READ}\n\
         clone(child_stack=NULL, flags=SIGCHLDstrace: Process 9 attached\n\
         , child_tidptr=0x7f) = 9\n\
         [pid     7] wait4(9,  <unfinished ...>\n\
         [pid     9] close(5) = 0\n\
         [pid     9] exit_group(0) = ?\n\
         [pid     9] +++ exited with 0 +++\n\
         <... wait4 resumed>[{{WIFEXITED(s) && WEXITSTATUS(s) == 0}}], 0, NULL) = 9\n\
         --- SIGCHLD {{si_signo=SIGCHLD, si_pid=9}} ---\n\
         {PREFETCH}\n"
    );
    for (announcement, pid) in [("strace: Process 7 attached\n", Some(Pid(7))), ("", None)] {
        let seen = seen(format!("{announcement}{log}"));
        assert_eq!(names(&seen), ["pread64", "clone", "wait4", "fadvise64"]);
        assert_eq!((seen.start().server.pid, seen.gaps()), (pid, vec![]));
    }
}

#[test]
fn a_busier_walsender_or_backend_is_not_the_startup_process() {
    let walsender =
        format!("3 {READ}\n3 recvfrom(9<TCP:[1.1.1.1:1->1.1.1.2:2]>, \"d\", 1, 0, NULL, NULL) = 1\n");
    let log = format!("{}{}7 {READ}\n", walsender.repeat(3), format!("4 {PREFETCH}\n").repeat(5));
    assert_eq!(seen(log).start().server.pid, Some(Pid(7)));
}

#[test]
fn unreadable_lines_between_calls_are_counted_and_leave_a_gap() {
    let long = "x".repeat(3 << 20);
    let seen = seen(format!("title\r\n{READ}\r\npread64(5, \"cut\r\n{long}\r\n{PREFETCH}\r\nbye\r\n"));
    assert!(seen.missing(Evidence::Input).starts_with("2 lines could not be read, the first at line 3;"));
    assert_eq!((names(&seen), seen.gaps()), (vec!["pread64", "fadvise64"], vec![0]));
}

#[test]
fn a_log_without_reads_proves_no_prefetch_unused() {
    let seen = seen(format!("{PREFETCH}\n{PREFETCH}\n"));
    assert!(seen.missing(Evidence::Input).contains("filtered"));
    assert_eq!(seen.gaps(), [0, 0]);
}

#[test]
fn rarer_calls_have_their_operations_and_results() {
    let log = [
        READ,
        r#"preadv(8</d/base/5/100>(deleted), [{iov_base="a)"..., iov_len=8192}], 1, 8192) = 8192"#,
        "fadvise64(8</d/base/5/100>, 0, 0, POSIX_FADV_DONTNEED) = 0",
        "sync_file_range(8</d/base/5/100>, 8192, 8192, SYNC_FILE_RANGE_WRITE) = 0",
        "fdatasync(3</dev/null<char 1:3>>) = -1 EINVAL (Invalid argument)",
        "capget({version=3, pid=0}, {effective=1<<CAP_KILL|1<<CAP_CHOWN}) = 0",
        "pause() = ? ERESTARTNOHAND (To be restarted if no handler)",
        "",
    ];
    let calls: Vec<_> =
        seen(log.join("\n")).calls()[1..].iter().map(|call| (call.operation, call.result)).collect();
    let (sync, other) = (Operation::Sync, Operation::Other);
    assert_eq!(
        calls,
        [(Operation::Read, 8192), (other, 0), (sync, 0), (sync, -22), (other, 0), (other, -514)]
    );
}

#[test]
fn reading_stops_when_the_caller_has_had_enough() {
    let (log, mut count) = (format!("{READ}\n").repeat(100), 0);
    let enough = &mut |_: &Observation| {
        count += 1;
        if count < 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    read(log.as_bytes(), &Options::default(), enough).unwrap();
    assert_eq!(count, 10);
}

#[test]
fn replay_is_found_after_a_long_wait_and_followed_to_the_end() {
    let waits = format!("write(2, \"{}\", 9) = 9\n", "x".repeat(1 << 16)).repeat(300);
    let seen = seen(format!("{waits}{READ}\n{waits}{PREFETCH}\n"));
    assert!(seen.missing(Evidence::Input).contains("the first 256 lines show no replay"));
    assert_eq!(seen.calls().len(), 44 + 1 + 300 + 1);
}

#[test]
fn a_remark_after_a_call_leaves_its_duration() {
    let log = |remark| format!("{READ} <0.25>{remark}\n{PREFETCH} <0.5>\n");
    assert_eq!(seen(log("  <-- slow, <1 MB/s")), seen(log("")));
    assert_eq!(seen(log("")).calls()[0].nanos, SECOND / 4);
}
