//! Installs the package, and runs its unit under systemd with nothing changed but where its log goes.

use std::path::Path;

use anyhow::{Result, ensure};

use super::incident::Incidents;
use crate::cluster::Shutdown;
use crate::dist::deb;
use crate::process::Run;
use crate::watch::{Systemd, Watch};

pub(super) fn check(tracer: &Path, package: &Path) -> Result<()> {
    let (mut systemd, mut watch) =
        Systemd::boot_after(|root| deb::dpkg(root)?.arg("--install").arg(package).text().map(drop))?;
    ensure!(watch.address.to_string() == "127.0.0.1:9754", "the unit listens on {}", watch.address);
    let incidents = Incidents::prepare(tracer, systemd.recordings())?;
    let (pair, label) = (&incidents.pair, incidents.pair.standby.data().to_string_lossy());
    let finds_it = |watch: &Watch| watch.until("the standby", |it| it.sum("attached", &label) == Some(1.0));

    println!("The unit, with a standby that starts after it");
    systemd.host.start_standby(pair)?;
    incidents.cause(&watch, &label, || Ok(()))?;

    println!("After systemctl stop and start");
    systemd.systemctl(&["stop"])?;
    let result = systemd.systemctl(&["show", "--value", "--property=Result"])?;
    ensure!(result == "success", "the unit stopped with {result}:\n{}", watch.said("").join("\n"));
    systemd.systemctl(&["start"])?;
    systemd.await_starts(&mut watch, 2)?;
    finds_it(&watch)?;
    watch.await_probes(&label, false)?;
    crate::process::wait_for("the probes to be off", 60, || Ok(watch.links()? == 0))?;

    println!("After SIGKILL");
    systemd.systemctl(&["kill", "--signal=KILL"])?;
    systemd.await_starts(&mut watch, 3)?;
    finds_it(&watch)?;

    println!("After systemd itself is killed and boots again");
    pair.standby.stop(Shutdown::Fast)?;
    systemd.reset()?;
    systemd.await_starts(&mut watch, 4)?;
    systemd.host.start_standby(pair)?;
    incidents.cause(&watch, &label, || Ok(()))?;
    pair.standby.stop(Shutdown::Fast)
}
