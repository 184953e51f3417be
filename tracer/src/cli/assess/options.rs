//! The flags of `assess`. What is released here stays.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use evidence::Lsn;

use crate::archive::settings::{Assignment, size_in_1024s};
use crate::archive::{Bound, Name};
use crate::cli::moment::Moment;
use crate::cli::options::{FailOn, ReportFormat};

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub(crate) struct Assess {
    /// A `pg_wal`, a data directory, segment files, or an archive: plain, pgBackRest, Barman or WAL-G
    #[arg(value_name = "PATH", group = "source")]
    pub paths: Vec<PathBuf>,
    /// A data directory, for its WAL, its settings and its table names
    #[arg(short = 'D', value_name = "DATADIR", group = "source")]
    pub data_directories: Vec<PathBuf>,
    /// Fetch each segment with this command, in which %f is its name and %p is where to put it
    #[arg(long, value_name = "CMD", group = "source")]
    pub restore_command: Option<String>,
    /// Ask this server through `pg_walinspect`, best the primary
    #[arg(long, group = "source")]
    pub dsn: Vec<String>,
    /// Begin here: 2026-10-20T04:00:00Z, 04:00 (UTC), +5m from the start, an LSN, or a segment's name
    #[arg(long, value_name = "TIME|LSN", value_parser = bound, allow_hyphen_values = true)]
    pub from: Option<Bound<Moment>>,
    /// End here, written as for --from
    #[arg(long, value_name = "TIME|LSN", value_parser = bound, allow_hyphen_values = true)]
    pub to: Option<Bound<Moment>>,
    /// A setting of the standby, as in postgresql.conf, such as `shared_buffers=16GB`
    #[arg(long, value_name = "NAME=VALUE", value_parser = Assignment::parse)]
    pub set: Vec<Assignment>,
    /// The reads a second that the standby's disk allows, to predict how far it falls behind
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub iops: Option<u32>,
    /// The readahead of the standby's disk [default: that under the data directory, else 128kB]
    #[arg(long, value_name = "SIZE", value_parser = readahead)]
    pub readahead: Option<u32>,
    /// The memory that the standby has for its page cache, such as 48GB [default: from its settings]
    #[arg(long, value_name = "SIZE", value_parser = page_cache)]
    pub page_cache: Option<u64>,
    /// Start with empty caches, and no limit on the page cache unless one is given
    #[arg(long)]
    pub cold: bool,
    /// Exit with status 3 on this verdict
    #[arg(long, value_enum, value_name = "VERDICT")]
    pub fail_on: Option<FailOn>,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    pub format: ReportFormat,
    /// Write the report to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

fn bound(text: &str) -> Result<Bound<Moment>, String> {
    match (Lsn::parse(text.trim()), Name::parse(text.trim())) {
        (Some(lsn), _) => Ok(Bound::Lsn(lsn)),
        (_, Some(Name::Segment(segment, _))) => Ok(Bound::Segment(segment)),
        _ => {
            Moment::parse(text).map(Bound::Time).map_err(|it| format!("{it}; or an LSN such as 16/B374D848"))
        }
    }
}

fn memory(text: &str, most: u64) -> Result<u64, String> {
    match size_in_1024s(text, most)? {
        1..4096 => Err("that is less than a page. Give a unit, as in 128kB or 16GB".to_owned()),
        bytes => Ok(bytes),
    }
}

fn readahead(text: &str) -> Result<u32, String> {
    memory(text, (1 << 30) - 1).map(|bytes| bytes as u32)
}

fn page_cache(text: &str) -> Result<u64, String> {
    memory(text, (1 << 50) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_count_in_1024s_however_they_are_written() {
        for text in ["512kB", "512KiB", "512k", " 512 KB", "0.5MB", "524288", "524288B"] {
            assert_eq!(readahead(text), Ok(512 << 10), "{text}");
        }
        assert_eq!((readahead("0"), page_cache("256G")), (Ok(0), Ok(256 << 30)));
        for text in ["", "128", "-1MB", "1GB", "many", "1e400", "NaN"] {
            assert!(readahead(text).is_err(), "{text}");
        }
    }
}
