//! The incidents in a folder are listed, and reported one at a time.

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;
use xtask::watch::Host;

use super::idle_on;
use crate::support::{PROGRAM, Running, Traced, program, real, report, signal};

#[test]
fn two_incidents_are_listed_and_never_blended() -> Result<()> {
    let host = Host::new()?;
    let pair = idle_on(&host)?;
    let folder = pair.root().join("recordings");
    let mut watch = host.watch(&[PROGRAM], &[&format!("--record-dir={}", folder.display())])?;
    let _writer = Running::writer(&pair, "select pg_logical_emit_message(true, 'x', repeat('x', 2000))")?;
    let hold = |cause: &str| {
        watch.until(cause, |it| it.sum("cause", &format!(r#"cause="{cause}""#)) == Some(1.0))?;
        std::thread::sleep(std::time::Duration::from_secs(4));
        anyhow::Ok(())
    };
    hold("none")?;
    pair.pause()?;
    hold("pause")?;
    pair.resume()?;
    hold("none")?;
    signal(pair.standby.startup_pid()?, Signal::STOP)?;
    hold("process_stopped")?;
    signal(pair.standby.startup_pid()?, Signal::CONT)?;
    hold("none")?;
    watch.stop(Signal::TERM)?;

    let listed = report(&folder, &["--list", "--format=json"])?.objects("incident");
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it["cause"])), ["pause", "process_stopped"]);
    assert_eq!(
        report(&folder, &["--format=json"])?.summary()["incidents"],
        Value::from_iter(listed.iter().cloned().map(|mut it| {
            it.as_object_mut().unwrap().retain(|name, _| name != "type" && name != "schema");
            it
        }))
    );
    for incident in &listed {
        let one =
            report(&folder, &["--format=json", &format!("--incident={}", incident["number"])])?.summary();
        assert!(
            one["diagnosis"]["cause"] == incident["cause"] && real(&incident["seconds"]) > 3.0,
            "{incident}: {one}"
        );
    }
    let all = report(&folder, &[])?.stdout;
    println!("{all}{}", report(&folder, &["--list"])?.stdout);
    assert!(all.contains("--incident N") && !all.contains("Evidence"), "{all}");
    assert_eq!(report(&folder, &["--format=json", "--from", "-2s"])?.summary()["diagnosis"]["cause"], "none");
    assert!(report(&folder, &["--incident=3"])?.stderr.contains("no incident 3"));
    let compared =
        Traced::of(program().arg("compare").arg(&folder).args(["--before=1", "--after=2", "--format=json"]))?;
    let sides = &compared.objects("comparison")[0];
    assert_eq!(
        [&sides["before"]["diagnosis"]["cause"], &sides["after"]["diagnosis"]["cause"]],
        ["pause", "process_stopped"]
    );
    Ok(())
}
