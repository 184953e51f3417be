//! Loads the eBPF probes, and reads what they send. Nothing is pinned: all is gone when the process is.

mod btf;
pub(crate) mod clock;
pub(crate) mod diagnosis;
mod hooks;
mod layout;
mod slots;

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::EbpfLoader;
use aya::maps::{Map, MapData, RingBuf};
use aya_log::{EbpfLogger, Level};
use fadvise_trace_common::{Event, MESSAGE_RING_BYTES, Message, OpenEvent, RING_BYTES};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::diagnosis::explain;
use self::hooks::Hooks;
use self::slots::Table;

pub(crate) use self::hooks::{Hold, Switch};
pub(crate) use self::layout::syscall;
pub(crate) use self::slots::{ProcessSlot, Progress, Role};

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../probes.bpf.o");

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// Passes on what the probes log.
struct ProbeLog(fn(&str));

impl log::Log for ProbeLog {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0(&format!("probe: {}", record.args()));
    }

    fn flush(&self) {}
}

pub(crate) struct Probes {
    pub switch: Switch,
    /// From [`Self::attach`] until [`Self::rest`].
    first_hold: Option<Hold>,
    /// That of the events, and that of the messages.
    rings: Option<[RingBuf<MapData>; 2]>,
    table: Arc<Table>,
    log: Option<EbpfLogger<ProbeLog>>,
    /// Why calls come without the bytes that they read from disk, if they do.
    pub blind_to_disk: Option<String>,
}

impl Probes {
    /// Loads them. Their rare faults go to `tell`.
    ///
    /// No other thread may open a file meanwhile.
    pub(crate) fn load(tell: Option<fn(&str)>) -> Result<Self> {
        diagnosis::check_privileges()?;
        let KernelTypes { read_bytes, sys_enter } = KernelTypes::read();
        let level = if tell.is_some() { Level::Warn as u8 } else { 0 };
        let mut ebpf = loader()
            .btf(None)
            .override_global(aya_log::LEVEL, &level, false)
            .load(OBJECT)
            .map_err(|error| explain("create the probes' maps", error))?;
        let log = tell.map(|tell| EbpfLogger::init_with_logger(&mut ebpf, ProbeLog(tell))).transpose()?;
        let Some(Map::Array(shared)) = ebpf.map("SHARED") else {
            anyhow::bail!("the probes' table is missing")
        };
        let table = Table::map(Some(shared.fd().as_fd()), layout::layout(read_bytes.clone().ok()))
            .map_err(|error| explain("map the probes' table", error))?;
        let rings = ["EVENTS", "MESSAGES"].map(|name| ebpf.take_map(name));
        let hooks = Hooks::load(ebpf, sys_enter)?;
        if let Some((reason, tell)) = hooks.slower.as_ref().zip(tell) {
            tell(&format!("probe: using the slower program on sys_enter: {reason}"));
        }
        // The ring is resident as soon as it is mapped, and would add to the peak.
        give_back_memory();
        let [ring, messages] = rings.map(|ring| {
            RingBuf::try_from(ring.context("a ring of the probes is missing")?)
                .map_err(|error| explain("map the probes' ring", error))
        });
        let (rings, switch) = (Some([ring?, messages?]), Switch::new(hooks));
        Ok(Self { switch, first_hold: None, rings, table, log, blind_to_disk: read_bytes.err() })
    }

    /// Without eBPF: slots that nothing fills in.
    pub(crate) fn none() -> Result<Self> {
        let table = Table::map(None, layout::layout(None)).context("out of memory")?;
        Ok(Self {
            switch: Switch::default(),
            first_hold: None,
            rings: None,
            table,
            log: None,
            blind_to_disk: None,
        })
    }

    /// Attaches them at once, so that a refusal is known at the start. They follow no process yet.
    pub(crate) fn attach(mut self) -> Result<Self> {
        self.first_hold = self.rings.is_some().then(|| self.switch.hold()).transpose()?;
        Ok(self)
    }

    /// Leaves the programs attached only for those who hold the switch.
    pub(crate) fn rest(&mut self) {
        self.first_hold = None;
    }

    /// One of them is readable when the probes want the rings drained.
    pub(crate) fn rings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().flatten().map(AsFd::as_fd)
    }

    /// `None` when every slot is taken.
    pub(crate) fn slot(&self) -> Option<ProcessSlot> {
        self.table.take()
    }

    /// Hands over the rows of events that wait, each of one process. An open comes alone, with its path.
    /// It ends even if they keep coming.
    #[inline]
    pub(crate) fn drain(&mut self, mut each: impl FnMut(&[Event], Option<&str>)) {
        let Some([ring, _]) = &mut self.rings else { return };
        let mut left = RING_BYTES as usize;
        while left > 0
            && let Some(record) = ring.next()
        {
            left = left.saturating_sub(record.len());
            let is_open = record.len() == size_of::<OpenEvent>();
            let (events, path) = record.split_at(if is_open { size_of::<Event>() } else { record.len() });
            #[expect(unsafe_code, reason = "the probes wrote these structs")]
            // SAFETY: any bits are a valid `Event`. The kernel aligns each record to 8 bytes, so none is left out.
            let (_, events, _) = unsafe { events.align_to::<Event>() };
            let text =
                || CStr::from_bytes_until_nul(path).ok().and_then(|path| path.to_str().ok()).unwrap_or("");
            each(events, is_open.then(text));
        }
    }

    /// Hands over the messages that wait. It ends even if they keep coming.
    pub(crate) fn hear(&mut self, mut each: impl FnMut(&Message)) {
        let Some([_, messages]) = &mut self.rings else { return };
        for _ in 0..MESSAGE_RING_BYTES as usize / size_of::<Message>() {
            let Some(record) = messages.next() else { break };
            #[expect(unsafe_code, reason = "the probes wrote this struct")]
            // SAFETY: any bits are a valid `Message`, and the kernel aligns each record to 8 bytes.
            let (_, message, _) = unsafe { record.align_to::<Message>() };
            message.iter().for_each(&mut each);
        }
    }

    /// The chores that can wait for a drain.
    pub(crate) fn tidy(&mut self) {
        self.table.tidy();
        if let Some(log) = &mut self.log {
            log.flush();
        }
    }
}

/// A thread that waits for a disk may keep its hold for long.
impl Drop for Probes {
    fn drop(&mut self) {
        self.switch.unload();
    }
}

/// A new loader parses all of the kernel's BTF if it can open that, which takes 20 ms and 15 MiB. The probes need none
/// of it. So no file can be opened meanwhile, by any thread. aya 0.16 does not need this.
fn loader() -> EbpfLoader<'static> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit });
    let loader = EbpfLoader::new();
    let _ = setrlimit(Resource::Nofile, limit);
    loader
}

/// The allocator would keep what the BTF took.
#[expect(unsafe_code, reason = "only the C library can do this")]
fn give_back_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// What the probes need of the kernel's BTF.
struct KernelTypes {
    /// Where a task's count of bytes read lies, or why that is not known.
    read_bytes: Result<u32, String>,
    /// The id of that tracepoint's type.
    sys_enter: Option<u32>,
}

impl KernelTypes {
    fn read() -> Self {
        let bytes = std::fs::read(KERNEL_BTF).map_err(|error| {
            format!(
                "{KERNEL_BTF} cannot be read ({}). Mount /sys, or use a kernel with CONFIG_DEBUG_INFO_BTF.",
                error.kind()
            )
        });
        let btf = bytes.as_deref().ok().and_then(btf::Btf::parse);
        let uncounted = "The kernel does not count a task's reads. Use one with CONFIG_TASK_IO_ACCOUNTING.";
        let lack = || bytes.as_ref().err().map_or(uncounted, String::as_str).to_owned();
        Self {
            read_bytes: btf.as_ref().and_then(btf::Btf::read_bytes_offset).ok_or_else(lack),
            sys_enter: btf.as_ref().and_then(btf::Btf::sys_enter),
        }
    }
}
