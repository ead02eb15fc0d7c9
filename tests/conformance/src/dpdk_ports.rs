//! A process has 32 DPDK ports, and here each rank of the `dpdk` transport takes one.

use std::sync::{Condvar, Mutex};

/// The rest are left to the switches of the tests that run meanwhile.
const FOR_RANKS: usize = 12;

static FREE: Mutex<usize> = Mutex::new(FOR_RANKS);
static RETURNED: Condvar = Condvar::new();

pub(crate) struct PortPermit(usize);

impl PortPermit {
    /// Waits until other tests have returned enough.
    pub fn take(ports: usize) -> PortPermit {
        let ports = ports.min(FOR_RANKS);
        let free = RETURNED.wait_while(FREE.lock().unwrap(), |free| *free < ports);
        *free.unwrap() -= ports;
        PortPermit(ports)
    }
}

impl Drop for PortPermit {
    fn drop(&mut self) {
        *FREE.lock().unwrap() += self.0;
        RETURNED.notify_all();
    }
}
