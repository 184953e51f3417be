//! What must hold of a diagnosis for any evidence.

mod primary;

use evidence::{
    Clock, CpuTimes, EndReason, Ending, Exit, Fact, Glimpse, Logins, Lsn, Occupation, Pid, PrimaryMessage,
    ProcessState, Redo, Role, SECOND, Sample, Server, Source, Start, Syscall, Tick, Time, WaitEvent,
    Walreceiver,
};
use proptest::prelude::*;
use proptest::sample::select;

use super::choose::among;
use crate::causes::Cause;
use crate::findings::Findings;
use crate::{Analyzer, Options};

const TICKS: u64 = 32;
const BEGAN: Time = Time(1_800_000_000 * SECOND);

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// Of each tick's WAL, only this part is replayed,
    Unreplayed(f64),
    /// or arrives although it is announced,
    Unreceived(f64),
    /// or although SQL shows it.
    Unsent(f64),
    Stopped(Role, char),
    Frozen(Role),
    Dead(Option<Ending>),
    NoLogins(Logins),
    CutOff,
}

/// A standby whose startup process claims to wait for whatever the generator says.
#[derive(Clone, Debug)]
struct Standby {
    bytes_a_tick: u64,
    wait_event: WaitEvent,
    syscall: Option<Syscall>,
    cpu_percent: u64,
    receiver_in: Occupation,
    fault: Option<(Fault, u64)>,
}

fn faults() -> impl Strategy<Value = Fault> {
    let part = || prop_oneof![Just(0.0), 0.0..0.6];
    let role = || select(vec![Role::Startup, Role::Walreceiver, Role::Checkpointer, Role::Postmaster]);
    prop_oneof![
        part().prop_map(Fault::Unreplayed),
        part().prop_map(Fault::Unreceived),
        part().prop_map(Fault::Unsent),
        (role(), select(vec!['T', 't'])).prop_map(|(role, state)| Fault::Stopped(role, state)),
        role().prop_map(Fault::Frozen),
        select(vec![None, Some(Ending::Failed), Some(Ending::ShutDown)]).prop_map(Fault::Dead),
        select(vec![Logins::SnapshotPending, Logins::Full, Logins::Closing]).prop_map(Fault::NoLogins),
        Just(Fault::CutOff),
    ]
}

fn wait(name: &str) -> WaitEvent {
    let mut events = (1..=10).flat_map(|class| (0..100).map(move |number| WaitEvent(class << 24 | number)));
    events
        .find(|event| pg::wait_event::name(*event, Some(18)).is_some_and(|it| it.event == name))
        .unwrap_or_default()
}

fn troubled() -> impl Strategy<Value = Standby> {
    let waits = [
        "RecoveryWalStream",
        "RecoveryWalStream",
        "DataFileRead",
        "RecoveryApplyDelay",
        "WalSync",
        "SpinDelay",
        "none",
    ];
    let calls = [
        Some("epoll_wait"),
        Some("epoll_wait"),
        Some("pread64"),
        Some("write"),
        Some("futex"),
        Some("wait4"),
        None,
    ];
    let occupations =
        vec![Occupation::Listening, Occupation::Writing, Occupation::Running, Occupation::Other];
    let (wait_event, syscall) =
        (select(waits.map(wait).to_vec()), select(calls.map(|it| it.map(Syscall::named)).to_vec()));
    (
        7..24u32,
        wait_event,
        syscall,
        prop_oneof![Just(0), 0..=100u64],
        select(occupations),
        faults(),
        0..TICKS / 2,
    )
        .prop_map(|(power, wait_event, syscall, cpu_percent, receiver_in, fault, since)| Standby {
            bytes_a_tick: 1 << power,
            wait_event,
            syscall,
            cpu_percent,
            receiver_in,
            fault: Some((fault, since)),
        })
}

impl Standby {
    fn findings(&self) -> Findings {
        let server =
            Server { major: Some(18), pid: Some(Pid(10)), has_primary: Some(true), ..Server::default() };
        let start = Start { at: BEGAN, clock: Clock::Utc, source: Source::Sampling, timed: true, server };
        let mut analyzer = Analyzer::new(&start, Options::default());
        let mut tell = |fact: Fact| assert!(analyzer.observe(&fact.into(), &mut ()).is_continue());
        tell(Fact::Probes { at: BEGAN, attached: false });
        let at = |tick: u64| BEGAN.plus(tick * SECOND / 4);
        for tick in 0..=TICKS {
            if let Some((Fault::Unsent(_), _)) = self.fault {
                tell(Fact::PrimaryEnd { at: at(tick), lsn: self.position(tick, None) });
            }
            tell(Fact::Tick(Tick { at: at(tick), call: None, sample: Some(self.sample(tick, at(tick))) }));
        }
        let ending = if let Some((Fault::Dead(ending), _)) = self.fault { Some(ending) } else { None };
        ending.into_iter().for_each(|ending| tell(Fact::Exit(Exit { ending, ..Exit::default() })));
        tell(Fact::End {
            at: at(TICKS),
            reason: ending.map_or(EndReason::Duration, |_| EndReason::TargetExit),
        });
        analyzer.findings().unwrap()
    }

    /// Of a place that gets only `part` of the WAL once the fault has begun.
    fn position(&self, tick: u64, part: Option<f64>) -> Lsn {
        let slow = self.fault.map_or(0, |(_, since)| tick.saturating_sub(since));
        let lost = (slow * self.bytes_a_tick) as f64 * (1.0 - part.unwrap_or(1.0));
        Lsn((1 << 30) + tick * self.bytes_a_tick - lost as u64)
    }

    fn sample(&self, tick: u64, at: Time) -> Sample {
        let fault = self.fault.filter(|(_, since)| tick >= *since).map(|(fault, _)| fault);
        let [announced, received, replayed] = match fault {
            Some(Fault::Unsent(part)) => [Some(part); 3],
            Some(Fault::Unreceived(part)) => [None, Some(part), Some(part)],
            Some(Fault::Unreplayed(part)) => [None, None, Some(part)],
            Some(Fault::CutOff) => [Some(0.0); 3],
            _ => [None; 3],
        }
        .map(|part| self.position(tick, part));
        let halted = match fault {
            Some(Fault::Stopped(role, state)) => Some((role, state, false)),
            Some(Fault::Frozen(role)) => Some((role, 'S', true)),
            _ => None,
        };
        let process = |(role, state, frozen)| ProcessState {
            role,
            state,
            frozen,
            pid: Pid(10),
            running_nanos: 0,
            waiting_nanos: None,
            syscall: self.syscall,
            file: None,
            wchan: None,
            wait_event: self.wait_event,
            command: None,
        };
        let (running, streams) =
            (tick * SECOND / 400 * self.cpu_percent, !matches!(fault, Some(Fault::CutOff)));
        Sample {
            cpu: Some(CpuTimes { user: running, kernel: 0, running, waiting: Some(0) }),
            replayed: Some(replayed),
            received: Some(received),
            walreceiver: Some(if streams { Walreceiver::Streaming } else { Walreceiver::Down }),
            primary: streams.then_some(PrimaryMessage {
                wal_end: announced,
                received_at: at,
                sent_at: Some(at),
            }),
            redo: Some(Redo::Running),
            last_commit: Some(at),
            receiver_in: streams.then_some(self.receiver_in),
            logins: Some(if let Some(Fault::NoLogins(logins)) = fault { logins } else { Logins::Open }),
            processes: halted.map(process).into_iter().collect(),
            glimpses: vec![(Glimpse { syscall: self.syscall, wait_event: self.wait_event }, 5)],
            ..Sample::default()
        }
    }
}

proptest! {
    #![proptest_config(xtask::seeded(160))]

    #[test]
    fn no_all_clear_while_a_queue_grows_or_a_process_is_stopped_or_dead(
        standby in troubled(), order in Just(Cause::ALL.to_vec()).prop_shuffle(),
    ) {
        let findings = standby.findings();
        prop_assert!(findings.diagnosis.is_lagging(), "{:?}", findings.diagnosis);
        let headline = crate::explain::headline(&findings);
        prop_assert!(!headline.contains("keeps up") && !headline.contains("aught up"), "{headline}");
        // The order in which the causes are tried changes nothing.
        let signs = findings.diagnosis.signs;
        prop_assert_eq!(among(&order, signs.clone()), among(&Cause::ALL, signs));
    }

}

proptest! {
    #![proptest_config(xtask::seeded(16))]

    #[test]
    fn a_standby_that_keeps_up_is_cleared(power in 7..24u32, cpu_percent in 0..=40u64) {
        let (wait_event, syscall) = (wait("RecoveryWalStream"), Some(Syscall::named("epoll_wait")));
        let standby = Standby { bytes_a_tick: 1 << power, wait_event, syscall, cpu_percent, receiver_in: Occupation::Listening, fault: None };
        prop_assert_eq!(standby.findings().diagnosis.cause, Cause::None);
    }
}
