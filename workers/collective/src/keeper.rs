//! The thread that renews an endpoint's leases, however long its callers compute.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use wiresum_netio::{Port, UdpPort, sleep_until_readable};
use wiresum_protocol::JobKey;
use wiresum_protocol::client::{Farewell, Lease, Membership, Session};

use crate::lock;

const SOON: Duration = Duration::from_millis(1);
/// With nothing due, the endpoint's port is still tended this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Keeper {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    origin: Instant,
    leases: Mutex<Vec<(JobKey, Lease)>>,
    changed: Condvar,
    /// Some lease has a fault or a failure to report.
    news: AtomicBool,
    stop: AtomicBool,
    wake: OwnedFd,
}

impl Keeper {
    /// The thread also calls `tend` at each heartbeat, and again soon while that returns true.
    pub fn start(port: UdpPort, tend: impl FnMut() -> bool + Send + 'static) -> io::Result<Keeper> {
        let shared = Arc::new(Shared {
            origin: Instant::now(),
            leases: Mutex::default(),
            changed: Condvar::new(),
            news: AtomicBool::new(false),
            stop: AtomicBool::new(false),
            wake: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        });
        let theirs = Arc::clone(&shared);
        let thread = std::thread::Builder::new()
            .name("wiresum-lease".into())
            .spawn(move || theirs.run(port, tend))?;
        Ok(Keeper {
            shared,
            thread: Some(thread),
        })
    }

    pub fn add(&self, membership: &Membership) {
        let lease = Lease::new(self.shared.origin.elapsed(), membership);
        lock(&self.shared.leases).push((membership.job, lease));
        self.shared.wake();
    }

    /// Whether there may be something new for [`Keeper::inform`].
    pub fn take_news(&self) -> bool {
        self.shared.news.load(Ordering::Relaxed) && self.shared.news.swap(false, Ordering::Relaxed)
    }

    pub fn inform(&self, session: &mut Session) {
        let leases = lock(&self.shared.leases);
        let Some((_, lease)) = leases.iter().find(|(job, _)| *job == session.job()) else {
            return;
        };
        if let Some(fault) = lease.fault() {
            session.note_fault(fault);
        }
        if let Some(failure) = lease.failure() {
            session.note_failure(failure.clone());
        }
    }

    /// Starts to say goodbye.
    pub fn leave(&self, job: JobKey, farewell: Farewell) {
        let mut leases = lock(&self.shared.leases);
        if let Some((_, lease)) = leases.iter_mut().find(|(own, _)| *own == job) {
            lease.leave(self.shared.origin.elapsed(), farewell);
        }
        self.shared.wake();
    }

    /// Waits until the switch has heard the goodbye, or the lease has given up on that.
    pub fn forget(&self, job: JobKey) {
        let open = |leases: &mut Vec<(JobKey, Lease)>| {
            leases
                .iter()
                .any(|(own, lease)| *own == job && !lease.is_closed())
        };
        let waited = self.shared.changed.wait_timeout_while(
            lock(&self.shared.leases),
            Duration::from_secs(1),
            open,
        );
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .retain(|(own, _)| *own != job);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::Release);
        self.shared.wake();
        if let Some(thread) = self.thread.take() {
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn wake(&self) {
        // This fails only if the counter is full, and then the thread is being woken anyway.
        let _ = rustix::io::write(&self.wake, &1_u64.to_ne_bytes());
    }

    fn run(&self, mut port: UdpPort, mut tend: impl FnMut() -> bool) {
        loop {
            let _ = rustix::io::read(&self.wake, &mut [0; 8]);
            if self.stop.load(Ordering::Acquire) {
                return;
            }
            let pause = self.renew(&mut port);
            self.changed.notify_all();
            let pause = if tend() { pause.min(SOON) } else { pause };
            sleep_until_readable(&[port.as_fd(), self.wake.as_fd()], pause);
        }
    }

    /// Returns how long nothing is due.
    fn renew(&self, port: &mut UdpPort) -> Duration {
        let mut leases = lock(&self.leases);
        let now = self.origin.elapsed();
        for _ in 0..port.capacity().max(1) {
            if !port.receive(now, |datagram| {
                leases
                    .iter_mut()
                    .for_each(|(_, lease)| lease.handle(now, datagram))
            }) {
                break;
            }
        }
        let mut pause = LONGEST_PAUSE;
        for (_, lease) in leases.iter_mut() {
            lease.poll(now, port);
            if lease.fault().is_some() || lease.failure().is_some() {
                self.news.store(true, Ordering::Relaxed);
            }
            if !lease.is_closed() {
                pause = pause.min(lease.deadline().saturating_sub(now));
            }
        }
        pause
    }
}
