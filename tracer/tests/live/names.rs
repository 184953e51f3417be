//! The names of relations.

use anyhow::Result;
use serde_json::Value;
use xtask::scenario::{self, Setup};

use crate::support::{Trace, advice, postgres};

#[test]
fn names_come_from_sql_and_without_it_from_the_printed_query() -> Result<()> {
    let (pair, backlog) =
        scenario::named("update-5pct")?.queue(postgres(18)?, &Setup { scale: 1, ..Setup::default() })?;
    let refused = format!("--dsn={} user=nobody_at_all", pair.standby.dsn());
    let traces = [&[][..], &["--no-sql"], &[&refused]].map(|arguments| Trace::json(&pair, arguments));
    pair.replay(&backlog)?;
    let [named, without, refused] = traces.map(|trace| anyhow::Ok(trace?.settle()?.summary()));
    let named = named?;
    assert_eq!(
        [&named["relations"][0]["name"], &named["relations"][0]["database"]],
        ["public.pgbench_accounts", "postgres"]
    );
    for summary in [without?, refused?] {
        assert_eq!(
            (&summary["relations"][0]["name"], &summary["fadvise"]),
            (&Value::Null, &named["fadvise"])
        );
        assert!(summary["missing"].as_array().unwrap().iter().any(|missing| missing["what"] == "names"));
        let query = advice(&summary, "names")[0]["commands"][0].as_str().unwrap();
        assert!(pair.standby.sql(query)?.contains("pgbench_accounts"));
    }
    Ok(())
}
