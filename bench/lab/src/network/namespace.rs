//! Network namespaces without names. One lives while a descriptor, thread or socket refers to it,
//! so the kernel removes it, links and all, however this process ends.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{panic, process, thread};

use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::Error;

/// Settings under `/proc/sys/net`. IPv6 would chatter on every new link, and bridge netfilter
/// would slow the baselines alone.
const SYSCTLS: [(&str, &str); 4] = [
    ("ipv6/conf/default/disable_ipv6", "1"),
    ("bridge/bridge-nf-call-iptables", "0"),
    ("bridge/bridge-nf-call-ip6tables", "0"),
    ("bridge/bridge-nf-call-arptables", "0"),
];

#[derive(Clone, Debug)]
pub(crate) struct Namespace(Arc<OwnedFd>);

impl Namespace {
    pub(crate) fn new() -> Result<Namespace, Error> {
        on_new_thread(|| {
            match unshare() {
                Err(Errno::PERM) => return Err(Error::Unprivileged { need: "this lab" }),
                result => result.map_err(Error::io("make a network namespace"))?,
            }
            apply_sysctls();
            let file = File::open("/proc/thread-self/ns/net");
            let file = file.map_err(Error::io("open /proc/thread-self/ns/net"))?;
            Ok(Namespace(Arc::new(file.into())))
        })
    }

    /// Moves the calling thread in.
    pub(crate) fn enter(&self) -> Result<(), Error> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
            .map_err(Error::io("enter a network namespace"))
    }

    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        on_new_thread(|| self.enter().map(|()| work()))
    }

    /// The file by which other programs can reach this namespace while we hold it.
    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }
}

/// It fails for the moment in which a soft RoCE device, such as a killed lab's, outlives its link.
fn unshare() -> Result<(), Errno> {
    let start = Instant::now();
    loop {
        // SAFETY: only unsharing the descriptor table can invalidate other threads' state.
        match unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) } {
            Err(Errno::NODEV) if start.elapsed() < Duration::from_secs(10) => {
                thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome,
        }
    }
}

fn on_new_thread<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work);
        let outcome = thread.map_err(Error::io("start a thread"))?.join();
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

fn apply_sysctls() {
    static WARNED: std::sync::Once = std::sync::Once::new();
    for (name, value) in SYSCTLS {
        match fs::write(format!("/proc/sys/net/{name}"), value) {
            // A kernel without the feature has nothing to turn off.
            Err(error) if error.kind() != io::ErrorKind::NotFound => WARNED.call_once(|| {
                tracing::warn!("could not set {name} in the lab, so timings may suffer: {error}");
            }),
            _ => {}
        }
    }
}
