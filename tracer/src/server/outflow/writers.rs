//! Finds the oldest transaction that has written. A logical slot's restart position cannot pass it.

use evidence::Suspect;

use super::shared::{Shared, half};
use crate::server::sessions::describe;

/// The offset of `xids` in `PROC_HDR`. It has those of prepared transactions too.
const XIDS: u64 = 8;

/// The oldest xid, and the session with the oldest of those that are not prepared.
pub(super) fn oldest(shared: &Shared) -> Option<(u32, Option<Suspect>)> {
    let memory = &shared.memory;
    let (earlier, mut xids) = (running(shared)?, running(shared)?);
    // One that is in both readings is not torn, and an old one is.
    xids.retain(|xid| earlier.contains(xid));
    // They wrap around, but those that run lie within half of the circle.
    let any = *xids.first()?;
    xids.sort_unstable_by_key(|xid| xid.wrapping_sub(any).cast_signed());
    let xid_at = |entry| memory.u32_at(entry, shared.layout.xid).filter(|&xid| xid != 0);
    let session = || {
        let ranked = shared.entries()?.filter_map(|entry| {
            let xid = xid_at(entry)?;
            Some((xids.iter().position(|&it| it == xid)?, entry))
        });
        let (rank, entry) = ranked.min()?;
        let process = shared.child(shared.pid_at(entry)?)?;
        let own = memory.of_sibling(&process).filter(|own| own.pointer("MyProc") == Some(entry))?;
        describe(&process, &own, Some(shared.version.major), rank == 0)
            .filter(|_| xid_at(entry) == Some(xids[rank]))
    };
    Some((xids[0], session()))
}

/// `ProcArrayStruct` begins with how many of the xids count, and how many can.
fn running(shared: &Shared) -> Option<Vec<u32>> {
    let memory = &shared.memory;
    let counts: [u8; 8] = memory.read(shared.address(shared.transactions)?, 0)?;
    let most = memory.integer("MaxBackends")?.checked_add(memory.integer("max_prepared_xacts")?)?;
    let count = half(&counts, 0).filter(|&count| count <= most && half(&counts, 4) == Some(most))?;
    let xids = shared.bytes(memory.u64_at(memory.pointer("ProcGlobal")?, XIDS)?, 4 * u64::from(count))?;
    Some(xids.as_chunks().0.iter().map(|xid| u32::from_ne_bytes(*xid)).filter(|&xid| xid != 0).collect())
}
