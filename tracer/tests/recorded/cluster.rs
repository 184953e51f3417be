//! Kept recordings of three nodes, whose commits hang because prefetch holds back the synchronous standby.

use anyhow::Result;
use serde_json::Value;

use crate::program::{Traced, program};

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

fn joined(order: [u8; 3], format: &str) -> Result<String> {
    let paths = order.map(|it| format!("{DATA}/cluster/{it}.fadvise"));
    Ok(Traced::of(program().args(["report", "--format", format]).args(paths))?.stdout)
}

#[test]
fn the_report_is_the_one_that_was_accepted() -> Result<()> {
    let mut json: Value = serde_json::from_str(&joined([0, 1, 2], "json")?)?;
    json.as_object_mut().unwrap().retain(|name, _| name != "nodes" && name != "version");
    let all = format!(
        "{}\n{}\n{json:#}",
        joined([0, 1, 2], "text")?,
        joined([0, 1, 2], "markdown")?.replace(env!("CARGO_PKG_VERSION"), "")
    );
    insta::with_settings!({snapshot_path => DATA, prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("cluster", all);
    });
    Ok(())
}

#[test]
fn the_order_of_the_nodes_does_not_change_the_chain() -> Result<()> {
    let chain = |order| anyhow::Ok(serde_json::from_str::<Value>(&joined(order, "json")?)?["chain"].take());
    for order in [[0, 2, 1], [1, 0, 2], [2, 1, 0]] {
        assert_eq!(chain(order)?, chain([0, 1, 2])?);
    }
    assert_eq!(chain([0, 1, 2])?[1]["cause"], "prefetch_waste");
    Ok(())
}
