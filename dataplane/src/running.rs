//! A switch that runs in the background of another program.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use wiresum_protocol::switch::Counters;

use crate::{Error, Handle, Switch};

/// The name of the thread, by which a logger can tell the switch's events from the program's own.
pub const SWITCH_THREAD: &str = "wiresum-switch";

/// A switch on a thread of its own. It stops, and detaches from its ports, when dropped.
pub struct RunningSwitch {
    address: SocketAddrV4,
    controller: Option<SocketAddr>,
    handle: Handle,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<Counters, Error>>>,
}

impl Switch {
    /// Its threads inherit the caller's network namespace and CPUs.
    pub fn spawn(mut self) -> Result<RunningSwitch, Error> {
        let stop = Arc::new(AtomicBool::new(false));
        let (address, controller) = (self.local_addr(), self.controller_addr());
        let (handle, stopped) = (self.handle(), Arc::clone(&stop));
        let run = move || self.run(&stopped).map(|()| self.counters());
        let thread = thread::Builder::new().name(SWITCH_THREAD.into()).spawn(run);
        Ok(RunningSwitch {
            address,
            controller,
            handle,
            stop,
            thread: Some(thread.map_err(Error::Thread)?),
        })
    }
}

impl RunningSwitch {
    pub fn local_addr(&self) -> SocketAddrV4 {
        self.address
    }

    pub fn controller_addr(&self) -> Option<SocketAddr> {
        self.controller
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Whether it has failed or drained. [`RunningSwitch::stop`] says which.
    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Returns its last counters.
    pub fn stop(mut self) -> Result<Counters, Error> {
        self.join().expect("only this takes the thread")
    }

    fn join(&mut self) -> Option<Result<Counters, Error>> {
        self.stop.store(true, Ordering::Relaxed);
        Some(self.thread.take()?.join().unwrap_or(Err(Error::Panicked)))
    }
}

impl Drop for RunningSwitch {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.join() {
            tracing::error!("the switch failed: {error}");
        }
    }
}
