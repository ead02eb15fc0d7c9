//! SIGINT, SIGTERM and SIGHUP stop a switch, and SIGUSR1 drains it.

use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SIG_IGN, SIGHUP, SIGINT, SIGTERM, SIGUSR1, c_int, sighandler_t, signal};

static STOP: AtomicBool = AtomicBool::new(false);
static DRAIN: AtomicBool = AtomicBool::new(false);

extern "C" fn handler(number: c_int) {
    let flag = if number == SIGUSR1 { &DRAIN } else { &STOP };
    flag.store(true, Ordering::Relaxed);
}

pub fn catch() {
    // SAFETY: the handler only stores to an atomic. These signals can all be caught, so no call
    // fails. The C library's `signal` keeps the handler, and restarts interrupted system calls.
    unsafe {
        // `nohup` leaves SIGHUP ignored, which a handler would undo.
        let hang_up = (signal(SIGHUP, SIG_IGN) != SIG_IGN).then_some(SIGHUP);
        for number in hang_up.into_iter().chain([SIGINT, SIGTERM, SIGUSR1]) {
            signal(number, handler as extern "C" fn(c_int) as sighandler_t);
        }
    }
}

pub fn stop_requested() -> bool {
    STOP.load(Ordering::Relaxed)
}

pub fn take_drain_request() -> bool {
    DRAIN.swap(false, Ordering::Relaxed)
}
