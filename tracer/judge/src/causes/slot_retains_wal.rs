//! A replication slot keeps more WAL than `max_wal_size` and `wal_keep_size` would. Or its consumer is gone, and within an
//! hour the disk will be full or the slot will pass `max_slot_wal_keep_size`. The evidence says whether the consumer is gone,
//! stuck or slow, or whether an old transaction holds a logical slot back.
//!
//! What to do: Get the consumer going, or let the old transaction end. Dropping the slot frees the WAL at the next
//! checkpoint, but its consumer then has to start again from a new copy.

use evidence::Server;
use evidence::units::{bytes, duration};

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::signs::outflow::{Consumer, Outflow, SOON, Slot};
use crate::vocabulary::{Place, Stage};
use crate::words::{outflow, process, sentences};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Retain,
    title: "A replication slot keeps too much WAL",
    particular,
    phrase: "a replication slot",
    fit: |signs| worst(signs).map(|(outflow, _)| Fit::part(Place::Retained, outflow.share_of("slot"))),
    evidence,
    remedy: Remedy::Depends(remedy),
    prevention: Some(
        "max_slot_wal_keep_size bounds what a slot can keep. A slot that passes it loses its WAL, and the server stays up.",
    ),
    culprit,
    ..Rule::BASE
};

fn worst(signs: &Signs) -> Option<(&Outflow, &Slot)> {
    let outflow = signs.outflow.as_ref()?;
    let is_soon = |left: Option<f64>| left.is_some_and(|left| left < SOON);
    let is_first = |it: &Slot| {
        outflow
            .wal
            .kept_by
            .iter()
            .find(|keeper| keeper.keeper != "wal_keep_size")
            .is_some_and(|keeper| Some(keeper.bytes) == it.retained_bytes)
    };
    let threatens =
        |it: &Slot| is_soon(it.seconds_to_limit) || is_first(it) && is_soon(outflow.wal.seconds_to_full);
    let harms = outflow.slots().iter().filter(|it| {
        it.is_excessive || matches!(it.consumer, Consumer::Gone | Consumer::Stuck) && threatens(it)
    });
    Some((outflow, harms.max_by_key(|it| it.retained_bytes)?))
}

fn particular(signs: &Signs) -> Option<String> {
    let (outflow, slot) = worst(signs)?;
    Some(format!(
        "The slot {} keeps {} of WAL{}",
        slot.name,
        outflow::size(slot.retained_bytes?),
        outflow::deadline(outflow)
    ))
}

fn evidence(signs: &Signs) -> Vec<String> {
    let Some((outflow, slot)) = worst(signs) else { return Vec::new() };
    let reader = outflow
        .standbys()
        .iter()
        .find(|it| Some(it.pid) == slot.pid)
        .map_or(String::new(), |it| format!(", {},", outflow::name(it)));
    let why = match slot.consumer {
        Consumer::Gone | Consumer::Invalidated => {
            "Its consumer is gone: nothing is connected to it.".to_owned()
        }
        Consumer::Stuck => format!(
            "Its consumer{reader} is stuck: it is connected, and has confirmed nothing new during the trace."
        ),
        Consumer::Slow | Consumer::KeepsUp => {
            format!(
                "Its consumer{reader} is connected and behind{}.",
                slot.rate.map_or(String::new(), |rate| format!(", and frees {}/s", bytes(rate)))
            )
        }
        Consumer::HeldByTransaction => {
            let xid = outflow.wal.oldest_xid.map_or(String::new(), |xid| format!(" The oldest is xid {xid}"));
            let owner =
                outflow.wal.oldest_writer.as_ref().map(|it| format!(", of {}.", process::session(it)));
            let oldest = if xid.is_empty() {
                xid
            } else {
                xid + &owner.unwrap_or(", which no session has, so it is a prepared one.".to_owned())
            };
            format!(
                "Its consumer{reader} keeps up, but the slot cannot pass an old transaction that is still open.{oldest}"
            )
        }
    };
    let limit = outflow.wal.slot_limit_bytes.zip(slot.seconds_to_limit).map(|(limit, left)| {
        let when = if left > 0.0 { format!("will pass that in about {} (forecast)", duration(left)) } else { "has passed that".to_owned() };
        format!("max_slot_wal_keep_size is {}, and the slot {when}. The next checkpoint then takes its WAL for good.", outflow::size(limit))
    });
    let anyway = outflow
        .wal
        .expected_bytes
        .map(|it| format!("Without it, the server would keep about {} at most.", outflow::size(it)));
    sentences([Some(format!("{} is a {} slot. {why}", slot.name, slot.kind.word())), anyway, limit])
}

fn remedy(signs: &Signs, server: &Server) -> Advised {
    const PRICE: &str =
        "frees the WAL at the next checkpoint, but its consumer then has to start again from a new copy.";
    Advised::text(match worst(signs).map(|(_, slot)| slot.consumer) {
        Some(Consumer::HeldByTransaction) => {
            "Let that transaction end, or have its owner end it, which loses its work. The slot then moves on by itself, so do not drop it.".to_owned()
        }
        Some(Consumer::Gone) if server.manager.is_some() => format!(
            "Start its consumer again, or enlarge the disk. {{manager}} makes the slots of its members anew, so retire a \
             member there. Dropping any other slot {PRICE}"
        ),
        Some(Consumer::Gone) => format!("Start its consumer again, or enlarge the disk. If the consumer was retired, drop the slot. That {PRICE}"),
        _ => format!("Find out what holds its consumer up: for a standby, run fadvise-trace there. Dropping the slot {PRICE}"),
    })
}

fn culprit(signs: &Signs) -> Culprit {
    let Some((outflow, slot)) = worst(signs) else { return Culprit::default() };
    let holder = outflow.wal.oldest_writer.as_ref().filter(|_| slot.consumer == Consumer::HeldByTransaction);
    Culprit { slot: Some(slot.name.clone()), pid: holder.map(|it| it.process.pid), ..Culprit::default() }
}
