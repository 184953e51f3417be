//! Where in WAL the startup process is reading.

use evidence::{Lsn, Object, WalPage};

use super::Target;

impl Target {
    /// A page of WAL that the process has read lately, or why none is known.
    pub(crate) fn wal_page(&self) -> Result<WalPage, String> {
        if let Some(reason) = self.why_out_of_reach("pg_wal") {
            return Err(reason);
        }
        let sizes = self.server.sizes;
        let replayed = self.replayed().map(|end| WalPage { lsn: Lsn(end.lsn.0 - 1), ..end });
        let mut open = self.descriptors().into_iter().flatten().map(|(_, file)| file.object(0, &sizes));
        let open = open.find_map(|object| if let Object::Wal(first) = object { Some(first) } else { None });
        match (open, replayed) {
            // After a switch of timelines, the file may be of a later one than the record.
            (Some(first), Some(page))
                if page.lsn >= first.lsn && page.lsn.since(first.lsn) < sizes.wal_segment_bytes.into() =>
            {
                Ok(WalPage { lsn: page.lsn, ..first })
            }
            _ => open.or(replayed).ok_or_else(|| "replay has no WAL open: try again once it has".to_owned()),
        }
    }
}
