//! Keeps what the source has said of the server: its settings, its names, and the evidence that is lacking.

use evidence::{Evidence, Relation, RelationName, Settings, Setup, Sight, Source, Start};
use foldhash::HashMap;
use pg::PREFETCH_SINCE;

use crate::findings::SettingChange;
use crate::jobs::Table;
use crate::prefetch::relations::MOST_RELATIONS;

/// Bounds the reasons kept for missing evidence: a damaged recording gives one for each hole.
const MOST_LACKS: usize = 32;

pub(crate) struct Known {
    /// Of the latest trace.
    pub start: Start,
    pub settings: Settings,
    pub setup: Setup,
    pub names: HashMap<Relation, RelationName>,
    pub lacks: Vec<(Evidence, String)>,
}

impl Known {
    pub(crate) fn new(start: &Start) -> Self {
        Self {
            start: start.clone(),
            settings: Settings::default(),
            setup: Setup::default(),
            names: HashMap::default(),
            lacks: Vec::new(),
        }
    }

    pub(crate) fn sight(&self) -> Sight {
        self.start.source.sight()
    }

    /// Whether what prefetch does is predicted, for lack of any probes.
    pub(crate) fn predicts(&self) -> bool {
        self.start.source == Source::Sampling
    }

    pub(crate) fn has_primary(&self) -> Option<bool> {
        self.setup.has_primary.or(self.start.server.has_primary)
    }

    /// Whether nothing known keeps the server from prefetching.
    pub(crate) fn may_prefetch(&self) -> bool {
        self.start.server.major.is_none_or(|major| major >= PREFETCH_SINCE) && self.settings.allow_prefetch()
    }

    /// A later name replaces an earlier one.
    pub(crate) fn name(&mut self, name: &RelationName) {
        if self.names.len() < MOST_RELATIONS || self.names.contains_key(&name.relation) {
            self.names.insert(name.relation, name.clone());
        }
    }

    /// As `schema.table`, or else as its path. A partition goes by its partitioned table.
    pub(crate) fn name_of(&self, relation: Relation) -> String {
        let name = self.names.get(&relation);
        let name = name.map(|it| it.parent.clone().unwrap_or_else(|| format!("{}.{}", it.schema, it.name)));
        name.unwrap_or_else(|| self.start.server.path_of(relation))
    }

    pub(crate) fn table_of(&self, relation: Relation) -> Table {
        Table::of(relation, self.names.get(&relation))
    }

    /// Of relations with a cost each: the costliest one of each table, with the cost of the whole table.
    pub(crate) fn by_table(&self, costs: impl Iterator<Item = (u64, Relation)>) -> Vec<(u64, Relation)> {
        let mut tables = HashMap::<Table, (u64, (u64, Relation))>::default();
        for one in costs {
            let (sum, most) = tables.entry(self.table_of(one.1)).or_insert((0, one));
            (*sum, *most) = (*sum + one.0, one.max(*most));
        }
        tables.into_values().map(|(sum, (_, relation))| (sum, relation)).collect()
    }

    pub(crate) fn lack(&mut self, evidence: Evidence, reason: Option<&String>) {
        // The reason for a spell without these stays, because it explains the calls that it left unknown.
        let lasting = matches!(evidence, Evidence::Wal | Evidence::Descriptors | Evidence::Input);
        self.lacks.retain(|(what, why)| *what != evidence || lasting && Some(why) != reason);
        if let Some(reason) = reason.filter(|_| !lasting || self.lacks.len() < MOST_LACKS) {
            self.lacks.push((evidence, reason.clone()));
        }
    }

    pub(crate) fn lacking(&self, evidence: Evidence) -> bool {
        self.lacks.iter().any(|(what, _)| *what == evidence)
    }
}

/// The changes that begin a new phase.
pub(crate) fn changes(from: &Settings, to: &Settings) -> Vec<SettingChange> {
    let pairs = from.reloadable().into_iter().zip(to.reloadable());
    let change = |((name, from), (_, to)): ((_, Option<String>), (_, Option<String>))| {
        from.zip(to).filter(|(from, to)| from != to).map(|(from, to)| SettingChange { name, from, to })
    };
    pairs.filter_map(change).collect()
}
