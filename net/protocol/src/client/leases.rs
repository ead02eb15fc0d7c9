//! The part of an endpoint that runs while its callers compute: the leases of all its jobs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::{Failure, Lease, LeaveReason, Membership, Outbox};
use crate::wire::control::Fault;
use crate::{JobKey, Time};

/// An [`Endpoint`](super::Endpoint) shares it with the heartbeat thread, and both use one clock.
pub struct Leases {
    leases: Mutex<Vec<Lease>>,
    /// Some lease has a fault or a failure to report. The data path reads only this.
    has_fault: AtomicBool,
    waker: Waker,
}

impl Leases {
    /// `waker` is woken when the endpoint has brought [`Leases::deadline`] forward.
    pub fn new(waker: Waker) -> Leases {
        Leases {
            leases: Mutex::default(),
            has_fault: AtomicBool::new(false),
            waker,
        }
    }

    /// Takes any datagram from the switch. [`Leases::poll`] must follow.
    pub fn handle(&self, now: Time, datagram: &[u8]) {
        self.lock()
            .iter_mut()
            .for_each(|it| it.handle(now, datagram));
    }

    /// Sends what is due.
    pub fn poll(&self, now: Time, out: &mut impl Outbox) {
        self.lock().retain_mut(|lease| {
            lease.poll(now, out);
            if lease.fault().is_some() || lease.failure().is_some() {
                self.has_fault.store(true, Ordering::Relaxed);
            }
            !(lease.is_closed() && lease.is_leaving())
        });
    }

    /// When [`Leases::poll`] next has something to do. `None` if all are closed.
    pub fn deadline(&self) -> Option<Time> {
        let leases = self.lock();
        let open = leases.iter().filter(|lease| !lease.is_closed());
        open.map(Lease::deadline).min()
    }

    /// Whether the switch has yet to hear that we leave `job`, and may still hear it.
    pub fn is_open(&self, job: JobKey) -> bool {
        self.lock()
            .iter()
            .any(|it| it.job() == job && !it.is_closed())
    }

    pub(super) fn add(&self, now: Time, membership: &Membership) {
        self.lock().push(Lease::new(now, membership));
        self.waker.wake_by_ref();
    }

    pub(super) fn leave(&self, now: Time, job: JobKey, reason: LeaveReason) {
        if let Some(lease) = self.lock().iter_mut().find(|it| it.job() == job) {
            lease.leave(now, reason);
        }
        self.waker.wake_by_ref();
    }

    #[inline]
    pub(super) fn take_fault_flag(&self) -> bool {
        self.has_fault.load(Ordering::Relaxed) && self.has_fault.swap(false, Ordering::Relaxed)
    }

    pub(super) fn fault_of(&self, job: JobKey) -> (Option<Fault>, Option<Failure>) {
        let leases = self.lock();
        let lease = leases.iter().find(|it| it.job() == job);
        lease.map_or((None, None), |it| (it.fault(), it.failure().cloned()))
    }

    /// Leaving still has to work after a panic in another thread.
    fn lock(&self) -> MutexGuard<'_, Vec<Lease>> {
        self.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
