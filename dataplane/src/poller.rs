//! The one loop of every polling thread: datagrams go to the slots or to the control plane.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use wiresum_netio::{Idler, pin_to_cpu};
use wiresum_protocol::switch::{Control, Dataplane, Peer, Replies, TICK, Tables};
use wiresum_protocol::wire::is_control;

use crate::Error;

/// The longest that a thread sleeps, and so may take to notice a halt.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// One thread's way in and out.
pub trait DatagramIo: Send + 'static {
    type Out<'a>: Replies;

    /// Shows `visit` a burst of datagrams, and sends its replies. Returns false if nothing came.
    fn receive(&mut self, visit: impl FnMut(Peer, &[u8], &mut Self::Out<'_>)) -> bool;

    /// Sends what `fill` queues.
    fn send_with(&mut self, fill: impl FnOnce(&mut Self::Out<'_>));

    /// See [`wiresum_netio::FramePorts::sleep`].
    fn sleep(&mut self, limit: Duration, expecting: bool);
}

/// What all of a switch's threads share.
pub struct SwitchState {
    /// Control messages take this lock. Data packets never do.
    control_plane: Mutex<ControlPlane>,
    pub origin: Instant,
    spin: bool,
    /// With no job, threads other than the clock's together wake about once a tick.
    idle_nap: Duration,
    has_jobs: AtomicBool,
    pub stopping: AtomicBool,
}

pub struct ControlPlane {
    pub control: Control,
    pub dataplane: Box<dyn Dataplane + Send>,
}

impl SwitchState {
    /// The control plane's clock starts now.
    pub fn new(control_plane: ControlPlane, spin: bool, threads: usize) -> SwitchState {
        let (has_jobs, stopping) = Default::default();
        SwitchState {
            control_plane: Mutex::new(control_plane),
            origin: Instant::now(),
            spin,
            idle_nap: LONGEST_NAP.min(TICK * threads as u32),
            has_jobs,
            stopping,
        }
    }

    /// A panic ends the switch anyway, and until then its state can still be read.
    pub fn control_plane(&self) -> MutexGuard<'_, ControlPlane> {
        self.control_plane
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Handles a control message, or with none the clock.
    fn control(&self, message: Option<(Peer, &[u8])>, out: &mut dyn Replies) {
        let ControlPlane { control, dataplane } = &mut *self.control_plane();
        // Read under the lock, so that it never runs backwards.
        let now = self.origin.elapsed();
        match message {
            Some((from, datagram)) => control.handle(now, from, datagram, &mut **dataplane, out),
            None => control.tick(now, &mut **dataplane, out),
        }
        self.has_jobs
            .store(control.job_count() > 0, Ordering::Relaxed);
    }
}

/// The work of one thread.
pub struct Poller {
    cpu: Option<usize>,
    serve: Serve,
}

type Serve = Box<dyn FnMut(&SwitchState, bool) + Send>;

impl Poller {
    /// Without `tables` the wire carries only control, and the thread never polls.
    pub fn new(
        mut wire: impl DatagramIo,
        mut tables: Option<Tables>,
        cpu: Option<usize>,
    ) -> Poller {
        let serve = Box::new(move |core: &SwitchState, ticks| {
            serve(&mut wire, tables.as_mut(), core, ticks)
        });
        Poller { cpu, serve }
    }

    /// Serves on the calling thread until the core halts.
    pub fn run(&mut self, core: &SwitchState, runs_timers: bool) -> Result<(), Error> {
        self.cpu.map_or(Ok(()), pin_to_cpu).map_err(Error::Thread)?;
        (self.serve)(core, runs_timers);
        Ok(())
    }
}

fn serve(
    wire: &mut impl DatagramIo,
    mut tables: Option<&mut Tables>,
    core: &SwitchState,
    runs_timers: bool,
) {
    let spin = core.spin && tables.is_some();
    let (mut idler, mut polling) = (Idler::default(), false);
    let mut next_tick = Instant::now();
    while !core.stopping.load(Ordering::Relaxed) {
        let now = Instant::now();
        if now >= next_tick {
            next_tick = now + TICK;
            tables.iter_mut().for_each(|tables| tables.refresh());
            if runs_timers {
                wire.send_with(|out| core.control(None, out));
            }
        }
        let received = wire.receive(|from, datagram, out| match &mut tables {
            Some(tables) if !is_control(datagram) => {
                tables.handle(from, datagram, out);
                polling = true;
            }
            _ => core.control(Some((from, datagram)), out),
        });
        if received {
            idler.reset(now);
        } else if spin {
            std::hint::spin_loop();
        } else if !polling || idler.pause(now) {
            polling = false;
            let has_jobs = core.has_jobs.load(Ordering::Relaxed);
            let nap = match runs_timers || has_jobs {
                true => next_tick - now,
                false => core.idle_nap,
            };
            wire.sleep(nap, has_jobs);
        }
    }
}
