//! Answers `/check` as `fadvise-trace check` would, from the last interval of each server.

use std::time::Duration;

use clap::Parser;
use evidence::quote::printable;
use judge::check::Check;
use percent_encoding::percent_decode_str;
use report::render::json;

use super::registry::{Snapshot, Standby};
use crate::limits::Limits;

/// An older interval does not show how things stand.
const FRESH: Duration = Duration::from_secs(3);
const TEXT: &str = "text/plain; charset=utf-8";

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Query {
    #[command(flatten)]
    limits: Limits,
    /// Only the server with this label.
    #[arg(long)]
    standby: Option<String>,
    #[arg(long, value_parser = ["text", "json"])]
    format: Option<String>,
}

/// The status, the type of the body, and the body. Of several servers, each has to hold.
pub(super) fn respond(
    query: &str,
    Snapshot { at, standbys, untraced }: &Snapshot,
) -> (&'static str, &'static str, String) {
    let flag = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        format!("--{}={}", name.replace('_', "-"), percent_decode_str(value).decode_utf8_lossy())
    };
    let Ok(query) = Query::try_parse_from(query.split('&').filter(|it| !it.is_empty()).map(flag)) else {
        let help =
            "give any of max-behind=16MB, max-lag=5s, max-promotion=10s, standby=LABEL and format=json\n";
        return ("400 Bad Request", TEXT, help.to_owned());
    };
    let check = |it: &Standby| match it.latest.as_ref().filter(|_| *at - it.changed <= FRESH) {
        Some(latest) => Check::of(&latest.figures, &latest.diagnosis, (&query.limits).into()),
        None => Check::unanswered("there is no fresh word of the server"),
    };
    // One that is gone for good is kept only for its counters.
    let is_meant = |(label, it): &(&String, &Standby)| {
        query.standby.as_ref().map_or(it.is_up().is_some(), |it| it == *label)
    };
    let mut checks = Vec::from_iter(standbys.iter().filter(is_meant).map(|(_, it)| check(it)));
    checks.extend(
        (*untraced > 0 && query.standby.is_none())
            .then(|| Check::unanswered("a server here cannot be traced")),
    );
    let worst = checks
        .into_iter()
        .min_by_key(|it| it.ok)
        .unwrap_or_else(|| Check::unanswered("no such server is traced"));
    let status = if worst.ok { "200 OK" } else { "503 Service Unavailable" };
    if query.format.as_deref() == Some("json") {
        return (status, "application/json", json::check(&worst));
    }
    let lines = [worst.text].into_iter().chain(worst.warnings.iter().map(|it| format!("warning: {it}")));
    (status, TEXT, lines.map(|line| printable(&line).into_owned() + "\n").collect())
}
