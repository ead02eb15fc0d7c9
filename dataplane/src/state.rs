//! What all of a switch's threads share: the control plane, behind one lock.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use wiresum_protocol::switch::{ControlPlane, Dataplane, Peer, Replies};
use wiresum_protocol::wire::status::Status;

pub struct SwitchState {
    /// Control messages take this lock. Data packets never do.
    planes: Mutex<Planes>,
    /// Time zero of the control plane's clock.
    pub origin: Instant,
    pub has_jobs: AtomicBool,
    pub stopping: AtomicBool,
}

pub struct Planes {
    pub control: ControlPlane,
    pub dataplane: Box<dyn Dataplane + Send>,
}

impl SwitchState {
    pub fn new(control: ControlPlane, dataplane: Box<dyn Dataplane + Send>) -> SwitchState {
        SwitchState {
            planes: Mutex::new(Planes { control, dataplane }),
            origin: Instant::now(),
            has_jobs: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        }
    }

    /// A panic ends the switch anyway, and until then its state can still be read.
    pub fn lock(&self) -> MutexGuard<'_, Planes> {
        (self.planes.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// Handles a control message, or with none the timers.
    pub fn control(&self, message: Option<(Peer, &[u8])>, out: &mut dyn Replies) {
        let Planes { control, dataplane } = &mut *self.lock();
        // Read under the lock, so that it never runs backwards.
        let now = self.origin.elapsed();
        match message {
            Some((from, datagram)) => control.handle(now, from, datagram, &mut **dataplane, out),
            None => control.tick(now, &mut **dataplane, out),
        }
        let has_jobs = control.job_count() > 0;
        self.has_jobs.store(has_jobs, Ordering::Relaxed);
    }
}

/// A running switch, for other threads.
#[derive(Clone)]
pub struct Handle(pub(crate) Arc<SwitchState>);

impl Handle {
    pub fn status(&self) -> Status {
        let Planes { control, dataplane } = &*self.0.lock();
        control.status(self.0.origin.elapsed(), &**dataplane)
    }

    /// Refuses new jobs. The switch stops when the last has ended.
    pub fn drain(&self) {
        self.0.lock().control.drain();
    }
}
