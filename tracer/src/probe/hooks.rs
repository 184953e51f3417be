//! Loads the programs, and puts them on their tracepoints and takes them off.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use aya::maps::HashMap;
use aya::programs::links::FdLink;
use aya::programs::{BtfTracePoint, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, Endianness};

use super::diagnosis::explain;
use super::{btf, layout};

/// Each is named after its tracepoint. The entry comes after them, so that no call is begun that cannot be ended.
const PROGRAMS: [&str; 4] =
    ["sched_process_exit", "sched_process_fork", "mm_filemap_add_to_page_cache", "sys_exit"];
const ENTRY: &str = "sys_enter";

/// Keeps the programs on their tracepoints for as long as anyone has a [`Hold`]. Otherwise they cost the host nothing.
#[derive(Clone, Default)]
pub(crate) struct Switch(Arc<Mutex<Option<Hooks>>>);

pub(crate) struct Hold(Switch);

impl Switch {
    pub(crate) fn new(hooks: Hooks) -> Self {
        Self(Arc::new(Mutex::new(Some(hooks))))
    }

    pub(crate) fn hold(&self) -> Result<Hold> {
        let mut hooks = self.lock();
        let hooks = hooks.as_mut().context("the probes are not loaded")?;
        if hooks.holds == 0 {
            hooks.attach()?;
        }
        hooks.holds += 1;
        Ok(Hold(self.clone()))
    }

    /// Whoever still has a hold.
    pub(crate) fn unload(&self) {
        *self.lock() = None;
    }

    fn lock(&self) -> MutexGuard<'_, Option<Hooks>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(hooks) = &mut *self.0.lock() {
            hooks.holds -= 1;
            if hooks.holds == 0 {
                hooks.links.clear();
            }
        }
    }
}

pub(crate) struct Hooks {
    ebpf: Ebpf,
    /// The program for `sys_enter`.
    entry: &'static str,
    /// Empty while nothing is attached.
    links: Vec<FdLink>,
    holds: usize,
    /// Why `entry` is the slower program, if it is.
    pub slower: Option<anyhow::Error>,
}

impl Hooks {
    /// `sys_enter` is the id of that tracepoint's type, if the kernel has BTF.
    pub(crate) fn load(ebpf: Ebpf, sys_enter: Option<u32>) -> Result<Self> {
        let mut hooks = Self { ebpf, entry: layout::ENTRY.0, links: Vec::new(), holds: 0, slower: None };
        PROGRAMS.into_iter().try_for_each(|name| hooks.load_raw(name))?;
        if let Err(error) = hooks.load_typed_entry(sys_enter) {
            (hooks.entry, hooks.slower) = (ENTRY, Some(error));
            hooks.load_raw(ENTRY)?;
        }
        Ok(hooks)
    }

    fn attach(&mut self) -> Result<()> {
        self.forget_children()?;
        let names = PROGRAMS.into_iter().chain([self.entry]);
        self.links = names.map(|name| self.link(name)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Those that died unseen may have left their addresses to strangers, whose words must not be heard.
    fn forget_children(&mut self) -> Result<()> {
        let map = self.ebpf.map_mut("CHILDREN").context("a map of the probes is missing")?;
        let mut children = HashMap::<_, u64, u64>::try_from(map)?;
        let tasks = children.keys().collect::<Result<Vec<_>, _>>()?;
        Ok(tasks.iter().try_for_each(|task| children.remove(task))?)
    }

    fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.ebpf.program_mut(name).context("a probe is missing")
    }

    fn load_raw(&mut self, name: &str) -> Result<()> {
        let program: &mut RawTracePoint = self.program(name)?.try_into()?;
        program.load().map_err(|error| explain("load the probes", error))
    }

    fn load_typed_entry(&mut self, id: Option<u32>) -> Result<()> {
        let types = btf::with_only_sys_enter(id.context("the kernel's BTF does not describe it")?);
        let program: &mut BtfTracePoint = self.program(self.entry)?.try_into()?;
        Ok(program.load(ENTRY, &Btf::parse(&types, Endianness::default())?)?)
    }

    fn link(&mut self, name: &str) -> Result<FdLink> {
        let (tracepoint, link) = match self.program(name)? {
            Program::BtfTracePoint(program) => {
                (ENTRY, program.attach().and_then(|id| program.take_link(id)).map(FdLink::from))
            }
            other => {
                let program: &mut RawTracePoint = other.try_into()?;
                (name, program.attach(name).and_then(|id| program.take_link(id)).map(FdLink::from))
            }
        };
        link.map_err(|error: ProgramError| explain(&format!("attach to {tracepoint}"), error))
    }
}
