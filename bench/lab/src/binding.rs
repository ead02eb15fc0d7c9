//! Where a process or thread runs.

use std::thread;

use wiresum_dataplane::{RunningSwitch, SWITCH_THREAD, Switch};

use crate::{Error, Host};

/// A network namespace and a CPU. What is left out is inherited from the caller.
#[derive(Clone, Default)]
pub struct Binding {
    pub host: Option<Host>,
    pub cpu: Option<usize>,
}

impl Binding {
    /// Moves the calling thread there.
    pub fn apply(&self) -> Result<(), Error> {
        self.host.as_ref().map_or(Ok(()), Host::enter)?;
        let pinned = self.cpu.map_or(Ok(()), wiresum_dataplane::pin_to_cpu);
        pinned.map_err(Error::io("pin to a CPU"))
    }

    /// Opens a switch there, and leaves it running.
    pub fn start_switch(
        &self,
        open: impl FnOnce() -> Result<Switch, wiresum_dataplane::Error> + Send,
    ) -> Result<RunningSwitch, Error> {
        thread::scope(|scope| {
            let start = || self.apply().and_then(|()| Ok(open()?.spawn()?));
            let thread = thread::Builder::new().name(SWITCH_THREAD.into());
            let thread = thread.spawn_scoped(scope, start);
            let started = thread.map_err(Error::io("start a thread"))?.join();
            started.unwrap_or(Err(wiresum_dataplane::Error::Panicked.into()))
        })
    }
}
