//! What the benchmark needs of each kind of engine, and the threads that most kinds run on.

use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use wiresum_dataplane::{SWITCH_THREAD, Switch, allowed_cpus, pin_to_cpu};
use wiresum_lab::Host;

use crate::Error;
use crate::generator::{Load, RoundStats};

/// An engine, a plain forwarder of its kind, and the ports that both use.
pub(crate) trait Harness {
    /// The kind of the ports, for the report.
    fn ports(&self) -> &'static str;

    /// Runs the generator against the load's target.
    fn round(&mut self, load: Load) -> Result<RoundStats, Error>;

    /// The share of a core that the engine uses with no job, over `span`.
    fn idle_share(&mut self, span: Duration) -> Result<f64, Error>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpus {
    /// The forwarder's too.
    pub(crate) engine: usize,
    pub(crate) generator: usize,
}

impl Cpus {
    pub(crate) fn choose() -> Result<Cpus, Error> {
        match allowed_cpus().map_err(Error::io("list the allowed CPUs"))?[..] {
            [generator, engine, ..] => Ok(Cpus { engine, generator }),
            _ => Err(Error::OneCpu),
        }
    }
}

/// Where a thread runs.
#[derive(Clone, Copy)]
pub(crate) struct Seat<'a> {
    pub(crate) host: Option<&'a Host>,
    pub(crate) cpu: usize,
}

impl Seat<'_> {
    fn take(self) -> Result<(), Error> {
        self.host.map_or(Ok(()), Host::enter)?;
        pin_to_cpu(self.cpu).map_err(Error::io("pin a thread"))
    }
}

/// How an engine or a forwarder says that it listens, and learns when to stop.
pub(crate) struct Shift<'a> {
    pub(crate) stop: &'a AtomicBool,
    address: mpsc::Sender<SocketAddrV4>,
}

impl Shift<'_> {
    pub(crate) fn begin(&self, address: SocketAddrV4) {
        let _ = self.address.send(address);
    }

    /// Begins, and takes `step` until it is time to stop.
    pub(crate) fn repeat(&self, address: SocketAddrV4, mut step: impl FnMut()) {
        self.begin(address);
        while !self.stop.load(Ordering::Relaxed) {
            step();
        }
    }

    pub(crate) fn run(&self, mut switch: Switch) -> Result<(), Error> {
        self.begin(switch.local_addr());
        Ok(switch.run(self.stop)?)
    }
}

/// Runs `serve` in the first seat, and `work` in the second from when `serve` has begun.
pub(crate) fn side_by_side<T: Send>(
    [server_seat, work_seat]: [Seat; 2],
    serve: impl FnOnce(Shift) -> Result<(), Error> + Send,
    work: impl FnOnce(SocketAddrV4) -> Result<T, Error> + Send,
) -> Result<T, Error> {
    let stop = &AtomicBool::new(false);
    let (address, begun) = mpsc::channel();
    thread::scope(|scope| {
        let server = thread::Builder::new().name(SWITCH_THREAD.into());
        let server = server.spawn_scoped(scope, move || {
            server_seat.take()?;
            serve(Shift { stop, address })
        });
        let server = server.map_err(Error::io("start a thread"))?;
        let worker = scope.spawn(move || {
            work_seat.take()?;
            work(begun.recv().map_err(|_| Error::NoResult)?)
        });
        let outcome = worker.join();
        stop.store(true, Ordering::Relaxed);
        server
            .join()
            .unwrap_or_else(|it| panic::resume_unwind(it))?;
        outcome.unwrap_or_else(|it| panic::resume_unwind(it))
    })
}
