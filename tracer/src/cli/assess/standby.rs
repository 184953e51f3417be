//! Decides what the standby is taken to be like, and keeps where each part of that came from.

use evidence::archive::{Origin, show_size};
use judge::explain::assessment::Assumption;
use judge::predict::Standby;
use report::Finding;

use super::options::Assess;
use crate::archive::Cluster;
use crate::archive::settings::Setting;

/// With the usual quarter of the memory in shared buffers, so many times as much is left.
const CACHE_PER_BUFFER: u64 = 3;

pub(super) struct Assumed {
    pub standby: Standby,
    /// What keeps this standby from prefetching, if anything does.
    pub off: Option<Finding>,
    pub assumptions: Vec<Assumption>,
}

pub(super) fn assume(cluster: &Cluster, options: &Assess) -> Assumed {
    let (settings, sizes) = (&cluster.settings, cluster.server.sizes);
    let usual = Standby::new(cluster.major, sizes);
    let is_default = |setting| *settings.origin(setting) == Origin::Default;
    let shown = Setting::ALL.into_iter().filter(|&setting| match setting {
        Setting::EffectiveCacheSize => false,
        Setting::DebugIoDirect | Setting::RecoveryTargetTimeline => settings.get(setting) > 0,
        _ => true,
    });
    let of_setting = |it: Setting| Assumption::new(it.name(), it.show(settings.get(it)), settings.origin(it));
    let mut assumptions = Vec::from_iter(shown.map(of_setting));

    let (buffers, whole) = (settings.get(Setting::SharedBuffers), settings.get(Setting::EffectiveCacheSize));
    let (page_cache_bytes, origin, how) = match options.page_cache {
        Some(bytes) => (Some(bytes), &Origin::Flag("--page-cache"), None),
        None if options.cold => (None, &Origin::Flag("--cold"), None),
        None if !is_default(Setting::EffectiveCacheSize) && whole > buffers => {
            let origin = settings.origin(Setting::EffectiveCacheSize);
            (Some(whole - buffers), origin, Some("effective_cache_size less shared_buffers"))
        }
        None => (Some((buffers * CACHE_PER_BUFFER).max(4 << 30)), &Origin::Default, None),
    };
    let page_cache = page_cache_bytes.map_or("no limit".to_owned(), show_size);
    assumptions.push(Assumption::new("page_cache", page_cache, origin).by(how));

    let (readahead_bytes, origin) = match (options.readahead, cluster.readahead()) {
        (Some(bytes), _) => (bytes, Origin::Flag("--readahead")),
        (None, Some((bytes, file))) => (bytes, Origin::File(file)),
        (None, None) => (usual.readahead_bytes, Origin::Default),
    };
    assumptions.push(Assumption::new("readahead", show_size(readahead_bytes.into()), &origin));
    let large_folios = cluster.has_large_folios();
    let folios = Assumption::new("large_folios", if large_folios { "yes" } else { "no" }, &Origin::Default);
    assumptions.push(folios.by(Some("as on this host")));
    assumptions.push(match options.iops {
        Some(iops) => Assumption::new("iops", iops.to_string(), &Origin::Flag("--iops")),
        None => Assumption::new("iops", "no limit", &Origin::Default),
    });

    let standby = Standby {
        shared_buffers: (buffers / u64::from(sizes.block_bytes)) as u32,
        maintenance_io_concurrency: settings.get(Setting::MaintenanceIoConcurrency) as u32,
        wal_decode_buffer_size: settings.get(Setting::WalDecodeBufferSize) as u32,
        readahead_bytes,
        large_folios,
        page_cache_bytes,
        iops: options.iops,
        ..usual
    };
    let off = match () {
        () if settings.get(Setting::RecoveryPrefetch) == 0 => Some(Finding::SwitchedOff),
        () if settings.get(Setting::DebugIoDirect) > 0 => Some(Finding::DirectIo),
        () => None,
    };
    Assumed { standby, off, assumptions }
}
