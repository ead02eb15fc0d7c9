//! A switch on a thread of the test's own process.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use wiresum_dataplane::{Config, Counters, Error, Handle, Switch};
use wiresum_lab::Host;
use wiresum_protocol::wire::status::PortStatus;

use crate::inside;

pub(crate) const PORT: u16 = 9471;

/// It stops when dropped.
pub struct RunningSwitch {
    address: SocketAddrV4,
    handle: Handle,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Counters>>,
}

impl RunningSwitch {
    /// Inside `host`, or with none in the caller's namespace.
    pub fn start(host: Option<&Host>, config: &Config) -> Result<RunningSwitch, Error> {
        inside(host, || {
            let mut switch = Switch::open(config)?;
            let stop = Arc::new(AtomicBool::new(false));
            Ok(RunningSwitch {
                address: switch.local_addr(),
                handle: switch.handle(),
                stop: Arc::clone(&stop),
                thread: Some(thread::spawn(move || {
                    switch.run(&stop).expect("the switch runs");
                    switch.counters()
                })),
            })
        })
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// The status of its only port, which may be a second old.
    #[track_caller]
    pub fn port(&self) -> PortStatus {
        match &self.handle.status().ports[..] {
            [port] => port.clone(),
            ports => panic!("expected one port, got {ports:?}"),
        }
    }

    pub fn stop(mut self) -> Counters {
        self.join().expect("the switch does not panic")
    }

    fn join(&mut self) -> Option<Counters> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take()?.join().ok()
    }
}

impl Drop for RunningSwitch {
    fn drop(&mut self) {
        let failed = self.thread.is_some() && self.join().is_none();
        assert!(!failed || thread::panicking(), "the switch panicked");
    }
}
