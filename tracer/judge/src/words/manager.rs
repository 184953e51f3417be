//! Writes the advice that lasts where Patroni or CloudNativePG runs the server.

use evidence::quote::shell;
use evidence::{Manager, ManagerKind, Server};

use super::commands::as_owner;
use super::outflow::NO_QUORUM;
use crate::causes::Advised;

/// The remedy for a setting that says where WAL comes from.
pub(crate) const OWNS_THE_SOURCE: &str = "{manager} writes that setting, and undoes any edit. See its log on this host, and \
    whether it can reach the other members. It sets this standby right once it knows the primary.";

pub(crate) fn name(manager: &Manager) -> &'static str {
    match manager.kind {
        ManagerKind::Patroni => "Patroni",
        ManagerKind::CloudNativePg => "CloudNativePG",
    }
}

/// Fills in `{manager}`, `{settings}` and `{rebuild}`, and keeps the text from naming a setting that the manager owns.
pub(crate) fn adapt(text: &str, manager: &Manager) -> String {
    let (settings, rebuild, synchronous) = match manager.kind {
        ManagerKind::Patroni => (
            "with patronictl edit-config",
            "patronictl reinit",
            "synchronous_mode with patronictl edit-config",
        ),
        ManagerKind::CloudNativePg => {
            ("in the spec of the Cluster", "kubectl cnpg destroy", "synchronous replication in the Cluster")
        }
    };
    let quorum =
        NO_QUORUM.replace("Emptying synchronous_standby_names", &format!("Turning off {synchronous}"));
    text.replace("{manager}", name(manager))
        .replace("{settings}", settings)
        .replace("{rebuild}", rebuild)
        .replace(NO_QUORUM, &quorum)
}

/// Where a setting has to be changed.
pub(crate) fn obstacle(manager: &Manager, setting: &str) -> String {
    adapt(&format!("{{manager}} writes this server's settings, so change {setting} {{settings}}."), manager)
}

fn patronictl(server: &Server, manager: &Manager) -> String {
    let file = manager.place.as_ref().map_or(String::new(), |file| format!(" -c {}", shell(file)));
    format!("{} patronictl{file}", as_owner(server))
}

/// A name that a program would take for a flag is left for the reader to fill in.
fn word(name: Option<&String>) -> Option<String> {
    name.filter(|it| !it.starts_with('-')).map(|it| shell(it))
}

/// Sets a setting for the whole cluster. Neither its name nor its value needs quotes.
pub(crate) fn set(lead: &str, server: &Server, manager: &Manager, (setting, value): (&str, &str)) -> Advised {
    let cluster = word(manager.cluster.as_ref());
    let (place, command) = match manager.kind {
        ManagerKind::Patroni => (
            "Run as root",
            cluster.map(|it| format!("{} edit-config --force --quiet --pg {setting}={value} {it}", patronictl(server, manager))),
        ),
        ManagerKind::CloudNativePg => (
            "Run where you have kubectl",
            cluster.zip(word(manager.place.as_ref())).map(|(cluster, namespace)| {
                let patch = format!(r#"{{"spec":{{"postgresql":{{"parameters":{{"{setting}":"{value}"}}}}}}}}"#);
                format!("kubectl patch clusters.postgresql.cnpg.io {cluster} -n {namespace} --type merge -p '{patch}'")
            }),
        ),
    };
    let local = match manager.local_settings.iter().any(|it| it == setting) {
        true => format!(
            " First remove {setting} from this server's postgresql.auto.conf and from Patroni's own file, which override that."
        ),
        false => String::new(),
    };
    let Some(command) = command else {
        return Advised::text(format!("{lead}. {}{local}", obstacle(manager, setting)));
    };
    let text =
        format!("{lead}, on every node, through {}. It takes no restart.{local} {place}:", name(manager));
    Advised { text, commands: vec![command] }
}

/// Restarts this one server.
pub(crate) fn restart(server: &Server, manager: &Manager) -> Option<String> {
    let (cluster, member) = word(manager.cluster.as_ref()).zip(word(manager.name.as_ref()))?;
    Some(match manager.kind {
        ManagerKind::Patroni => format!("{} restart --force {cluster} {member}", patronictl(server, manager)),
        ManagerKind::CloudNativePg => {
            format!("kubectl cnpg restart {cluster} {member} -n {}", word(manager.place.as_ref())?)
        }
    })
}
