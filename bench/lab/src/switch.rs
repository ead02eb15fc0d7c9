//! The lab's switch, which is a thread of the launcher and so cannot outlive it.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use wiresum_dataplane::{Config, Protocol, Switch};
use wiresum_switchml::Controller;

use crate::Error;
use crate::crew::Seat;

/// The name of that thread, by which a logger can tell its events from the launcher's own.
pub const SWITCH_THREAD: &str = "lab-switch";

/// Where a switch listens.
#[derive(Clone, Copy)]
pub(crate) struct Addresses {
    pub data: SocketAddrV4,
    pub controller: Option<SocketAddr>,
}

pub(crate) struct SwitchThread {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Result<u64, Error>>,
}

impl SwitchThread {
    /// Returns once the switch listens, with its addresses.
    pub(crate) fn start(config: Config, seat: Seat) -> Result<(SwitchThread, Addresses), Error> {
        let stop = Arc::new(AtomicBool::new(false));
        let (report, opened) = mpsc::channel();
        let stopped = Arc::clone(&stop);
        let serve = move || {
            seat.take()?;
            let mut switch = Switch::open(&config)?;
            let data = switch.local_addr();
            let controller = (config.protocol == Protocol::SwitchMl)
                .then(|| Controller::serve((*data.ip(), 0).into(), switch.handle()))
                .transpose()
                .map_err(Error::io("start SwitchML's controller"))?;
            let _ = report.send(Addresses {
                data,
                controller: controller.as_ref().map(Controller::local_addr),
            });
            switch.run(&stopped)?;
            Ok(switch.counters().completed())
        };
        let thread = thread::Builder::new()
            .name(SWITCH_THREAD.into())
            .spawn(serve);
        let thread = thread.map_err(Error::io("start a thread"))?;
        let switch = SwitchThread { stop, thread };
        match opened.recv() {
            Ok(address) => Ok((switch, address)),
            Err(_) => Err(switch.stop().err().unwrap_or(Error::SwitchPanicked)),
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Detaches the switch from its ports, and returns the number of sums that it completed.
    pub(crate) fn stop(self) -> Result<u64, Error> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().map_err(|_| Error::SwitchPanicked)?
    }
}
