//! Gets records from a running server through `pg_walinspect`, in small read-only queries with rests between them.

mod names;
mod row;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use evidence::archive::gap::{Cause, Gap};
use evidence::archive::{Kind, Origin};
use evidence::units::bytes;
use evidence::{Lsn, Relation, RelationName, Server, Sizes};
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::error::SqlState;

use super::head::supported;
use super::name::Segment;
use super::settings::{Setting, Settings};
use super::{Cluster, Sink, Wal};
use crate::sql::{Connection, Refusal, value};

pub(super) use self::row::COLUMNS;
pub(crate) use self::row::Parser;

/// The WAL that one query reads. Its rows then fit in the `work_mem` below, and no temporary file is written.
const WINDOW_BYTES: u64 = 2 << 20;
const LIMITS: &str = "SET LOCAL statement_timeout = '60s'; SET LOCAL work_mem = '32MB'; SET LOCAL TimeZone = 'UTC'; \
                      SET LOCAL jit = off;";
/// A standby with more than this to replay gets no query: one that waits for its disk can hold up replay.
const MOST_BACKLOG_BYTES: u64 = 32 << 20;

const UNSEEN: &str = "pg_walinspect does not show which blocks a record initialises (WILL_INIT), so that was told \
    from each record's type. That fails for SP-GiST and for extensions, whose prefetches may be counted too high. It \
    has only the WAL that is still in pg_wal, and it does not show the standby's disk or memory.";

struct Inspector {
    connection: Connection,
    /// The function that lists records, with its schema.
    function: String,
    is_standby: bool,
    segment_bytes: u64,
    end: Lsn,
    parser: Parser,
}

pub(super) fn open(dsn: &str) -> Result<Cluster> {
    let connection = Connection::open(dsn)?;
    let label = format!("the server ({})", connection.how);
    let rows = connection.select(
        "SELECT current_setting('server_version_num')::int / 10000, system_identifier, pg_is_in_recovery(), \
         CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0', \
         database_block_size, blocks_per_segment, wal_block_size, bytes_per_wal_segment, catalog_version_no \
         FROM pg_control_system(), pg_control_init()",
    )?;
    let row = rows.first();
    let major = supported(Some(value(row, 0)?), &label)?;
    let [block_bytes, segment_blocks, wal_page_bytes, wal_segment_bytes] =
        [value(row, 4)?, value(row, 5)?, value(row, 6)?, value(row, 7)?];
    let sizes = Sizes { block_bytes, segment_blocks, wal_page_bytes, wal_segment_bytes };
    ensure!(sizes.plausible(), "the server has blocks or segments of a size that PostgreSQL cannot have");
    let server = Server {
        major: Some(major),
        system_identifier: Some(value::<i64>(row, 1)?.cast_unsigned()),
        catalog_version: value(row, 8).ok(),
        sizes,
        ..Server::default()
    };
    let mut inspector = Inspector {
        connection,
        function: String::new(),
        is_standby: value::<char>(row, 2)? == 't',
        segment_bytes: wal_segment_bytes.into(),
        end: Lsn(value(row, 3)?),
        parser: Parser::new(major),
    };
    inspector.spare_a_standby()?;
    inspector.function = inspector.function()?;
    let (span, settings) = (inspector.oldest()?..inspector.end, inspector.settings(major, sizes)?);
    let mut notes = vec![UNSEEN.to_owned()];
    notes.extend((!inspector.is_standby).then(|| {
        "The settings are the primary's. Give --set for each that differs on the standby.".to_owned()
    }));
    let (kind, wal) = (Kind::PgWalinspect, Box::new(inspector));
    Ok(Cluster { label, kind, major, server, timeline: None, wal, span, settings, data: None, notes })
}

impl Inspector {
    fn spare_a_standby(&self) -> Result<()> {
        if self.is_standby {
            let sql = "SELECT greatest(pg_last_wal_receive_lsn() - pg_last_wal_replay_lsn(), 0)";
            let backlog: u64 = value(self.connection.select(sql)?.first(), 0)?;
            ensure!(
                backlog <= MOST_BACKLOG_BYTES,
                "this standby has {} left to replay, and queries could hold that up. Point --dsn at the primary",
                bytes(backlog as f64)
            );
        }
        Ok(())
    }

    fn function(&self) -> Result<String> {
        let rows = self.connection.select(
            "SELECT p.oid::regproc, has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(pronamespace, \
             'USAGE') FROM pg_extension JOIN pg_depend ON refclassid = 'pg_extension'::regclass AND refobjid = \
             pg_extension.oid AND classid = 'pg_proc'::regclass AND deptype = 'e' JOIN pg_proc p ON p.oid = objid \
             WHERE extname = 'pg_walinspect' AND proname = 'pg_get_wal_records_info'",
        )?;
        if rows.is_empty() {
            let offered =
                self.connection.select("SELECT FROM pg_available_extensions WHERE name = 'pg_walinspect'")?;
            ensure!(
                !offered.is_empty(),
                "this server does not offer the extension pg_walinspect. Install PostgreSQL's contrib package, or \
                 assess the WAL archive"
            );
            bail!(
                "this database lacks the extension pg_walinspect, and `assess` changes nothing on a server. Have a \
                 superuser run CREATE EXTENSION pg_walinspect on the primary, or give the dbname that has it"
            );
        }
        ensure!(
            value::<char>(rows.first(), 1)? == 't',
            "this role may not use pg_walinspect. Have a superuser run GRANT EXECUTE ON FUNCTION \
             pg_get_wal_records_info TO the role, which also needs USAGE on the function's schema"
        );
        value(rows.first(), 0)
    }

    fn settings(&self, major: u32, sizes: Sizes) -> Result<Settings> {
        let names = Setting::ALL.map(Setting::name).join("', '");
        let sql =
            format!("SELECT name, setting, source = 'default' FROM pg_settings WHERE name IN ('{names}')");
        let mut settings = Settings::defaults(major, sizes);
        for row in self.connection.select(&sql)?.iter().map(Some) {
            let origin = if value::<char>(row, 2)? == 't' { Origin::Default } else { Origin::Server };
            settings.learn(&value::<String>(row, 0)?, &value::<String>(row, 1)?, origin);
        }
        Ok(settings)
    }

    /// Where the WAL that the server still has begins. Without the right to list it, that takes a few queries that
    /// fail.
    fn oldest(&self) -> Result<Lsn> {
        let may_list =
            self.connection.select("SELECT has_function_privilege('pg_ls_waldir()', 'EXECUTE')")?;
        if value::<char>(may_list.first(), 0)? == 't' {
            let sql =
                "SELECT '00000001' || min(substr(name, 9)) FROM pg_ls_waldir() WHERE name ~ '^[0-9A-F]{24}$'";
            let name: String = value(self.connection.select(sql)?.first(), 0)?;
            let start = Segment::parse(&name).and_then(|it| it.start(self.segment_bytes as u32));
            return Ok(start.context("the server lists no segment in pg_wal")?.min(self.end));
        }
        let (mut removed, mut kept) = (0, self.end.0.saturating_sub(1) / self.segment_bytes);
        while kept > removed + 1 {
            let middle = removed.midpoint(kept);
            let start = Lsn(middle * self.segment_bytes);
            match self.rows(start..Lsn(start.0 + 1)) {
                Err(Refusal { state: Some(SqlState::UNDEFINED_FILE), .. }) => removed = middle,
                other => kept = other.map(|_| middle)?,
            }
        }
        Ok(Lsn(kept * self.segment_bytes))
    }

    fn rows(&self, Range { start, end }: Range<Lsn>) -> Result<Vec<SimpleQueryRow>, Refusal> {
        let began = Instant::now();
        let rows = self.connection.select(&format!(
            "{LIMITS} SELECT {COLUMNS} FROM {}('{start}'::pg_lsn, '{end}'::pg_lsn)",
            self.function
        ));
        std::thread::sleep(began.elapsed() / 2);
        rows
    }
}

impl Wal for Inspector {
    fn read(&mut self, range: Range<Lsn>, sink: &mut dyn Sink) -> Result<()> {
        let (mut at, end, mut window) = (range.start, range.end.min(self.end), WINDOW_BYTES);
        while at < end && !sink.has_enough() {
            self.spare_a_standby()?;
            let until = Lsn(at.0.saturating_add(window)).min(end);
            match self.rows(at..until) {
                Ok(rows) => {
                    // A record may be longer than the window, and so may the rest of a segment after a switch.
                    window = if rows.is_empty() { window.saturating_mul(2) } else { WINDOW_BYTES };
                    for row in &rows {
                        let cells =
                            std::array::from_fn(|at| row.try_get(at).ok().flatten().unwrap_or_default());
                        let record = self.parser.record(cells).filter(|record| record.end > at);
                        let record =
                            record.context("pg_walinspect shows a record in a form that is not known")?;
                        at = record.end;
                        sink.record(&record);
                    }
                    at = if until == end { end } else { at };
                }
                Err(Refusal {
                    message,
                    state: Some(state @ (SqlState::UNDEFINED_FILE | SqlState::INTERNAL_ERROR)),
                }) => {
                    let next = Lsn((at.0 / self.segment_bytes + 1) * self.segment_bytes).min(end);
                    // No record need begin after a position that the user gave, or after the last one.
                    let may_be_empty =
                        at == range.start && !at.0.is_multiple_of(self.segment_bytes) || until == self.end;
                    if state == SqlState::UNDEFINED_FILE || !may_be_empty {
                        let cause = if state == SqlState::UNDEFINED_FILE {
                            Cause::Recycled
                        } else {
                            Cause::Refused(message)
                        };
                        sink.gap(Gap { range: at..next, cause, segments: None });
                    }
                    at = next;
                }
                Err(refusal) => bail!("{refusal}. Try again, or assess the WAL archive"),
            }
        }
        Ok(())
    }

    fn names(&mut self, relations: &[Relation]) -> (Vec<RelationName>, Option<String>) {
        names::ask(&mut self.connection, relations)
    }
}
