//! Says what a job worked on, once its relations have names.

use evidence::{Relation, RelationName, Server};
use serde::{Serialize, Serializer};

use super::job::{Job, Kind};
use super::parts::Part;

/// A table with so many percent of a job's work stands for all of it.
const NEARLY_ALL: u64 = 90;

/// Serialised, it is part of a job in the JSON: names stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Subject {
    #[serde(serialize_with = "word")]
    pub kind: Kind,
    /// For a partitioned table, that of one of the partitions.
    pub path: Option<String>,
    /// The partitioned table, if the work was spread over its partitions.
    pub relation: Option<String>,
    pub database: Option<String>,
    pub toast_of: Option<String>,
    pub partition_of: Option<String>,
    /// Whether a real part of the work was on something else.
    pub with_others: bool,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde calls it so")]
fn word<S: Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.word())
}

/// What relations have in common if they count as one.
#[derive(PartialEq, Eq, Hash)]
pub enum Table {
    Named { database: u32, name: String },
    Unnamed(Relation),
}

impl Table {
    /// A TOAST table counts with its table, and a partition with the partitioned table.
    pub fn of(relation: Relation, name: Option<&RelationName>) -> Self {
        match name.and_then(|name| name.parent.clone()) {
            Some(name) => Self::Named { database: relation.database, name },
            None => Self::or_partition(relation, name),
        }
    }

    fn or_partition(relation: Relation, name: Option<&RelationName>) -> Self {
        name.map_or(Self::Unnamed(relation), |it| Self::Named {
            database: relation.database,
            name: it.owner.clone().unwrap_or_else(|| qualified(it)),
        })
    }
}

fn qualified(name: &RelationName) -> String {
    format!("{}.{}", name.schema, name.name)
}

impl Job {
    /// Those whose names [`Self::subject`] needs.
    pub fn relations(&self) -> impl Iterator<Item = Relation> + use<> {
        Vec::from_iter(self.relation.into_iter().chain(self.parts.iter().map(|part| part.relation)))
            .into_iter()
    }

    pub fn subject<'a>(
        &self,
        server: &Server,
        name_of: impl Fn(Relation) -> Option<&'a RelationName>,
    ) -> Subject {
        let weigh = |table: fn(Relation, Option<&RelationName>) -> Table, of: Option<Relation>| -> u64 {
            let wanted = of.map(|it| table(it, name_of(it)));
            let within = |part: &&Part| Some(table(part.relation, name_of(part.relation))) == wanted;
            self.parts.iter().filter(within).map(|part| u64::from(part.weight)).sum()
        };
        // Partitions together may outweigh the relation that was changed most.
        let partitions =
            self.parts.iter().filter(|part| name_of(part.relation).is_some_and(|it| it.parent.is_some()));
        let (lead, kind) = partitions
            .map(|part| (weigh(Table::of, Some(part.relation)), part))
            .filter(|&(weight, part)| {
                part.kind.tells() >= self.kind.tells() && weight > weigh(Table::of, self.relation)
            })
            .max_by_key(|&(weight, part)| (weight, part.weight))
            .map_or((self.relation, self.kind), |(_, part)| (Some(part.relation), part.kind));

        let short_of = |part: u64, whole: u64| 100 * part < NEARLY_ALL * whole;
        let (name, table) = (lead.and_then(&name_of), weigh(Table::of, lead));
        let all = self.parts.iter().map(|part| u64::from(part.weight)).sum();
        let own = weigh(Table::or_partition, lead);
        let parent = name.and_then(|name| name.parent.clone());
        // What is left beside one partition and what is left beside its table add up.
        let is_spread = parent.is_some() && own < table && short_of(own, all);
        let alone = name.filter(|_| !is_spread);
        Subject {
            kind,
            path: lead.map(|relation| server.path_of(relation)),
            relation: if is_spread { parent } else { name.map(qualified) },
            database: name.and_then(|name| name.database.clone()),
            toast_of: alone.and_then(|name| name.owner.clone()),
            partition_of: alone.and_then(|name| name.parent.clone()),
            with_others: short_of(table, all),
        }
    }
}

/// Makes one job of the small transactions, or the reads, of one kind on the partitions of one table.
pub fn join_partitions<'a>(
    jobs: Vec<Job>,
    name_of: impl Fn(Relation) -> Option<&'a RelationName>,
) -> Vec<Job> {
    let (mut joined, mut places) = (Vec::<Job>::new(), foldhash::HashMap::default());
    for job in jobs {
        let is_sum = job.xid.is_none() && job.kind != Kind::Vacuum;
        let partition = job.relation.and_then(&name_of).filter(|name| is_sum && name.parent.is_some());
        let place = partition.map_or(joined.len(), |name| {
            *places.entry((job.kind, Table::of(name.relation, Some(name)))).or_insert(joined.len())
        });
        match joined.get_mut(place) {
            Some(sum) => sum.merge(&job),
            None => joined.push(job),
        }
    }
    joined
}
