//! SIGINT and SIGTERM, which a lab passes on to its ranks before it ends.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use rustix::process::Signal;

use crate::Error;

static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on SIGINT and SIGTERM do not end this process, but the lab that it runs: the ranks get
/// the signal and a moment to act on it. Without this they are killed when the process ends.
pub fn catch_signals() -> Result<(), Error> {
    for signal in [Signal::INT, Signal::TERM].map(Signal::as_raw) {
        signal_hook::flag::register_usize(signal, Arc::clone(&CAUGHT), signal as usize)
            .map_err(Error::io("install a signal handler"))?;
    }
    Ok(())
}

/// Ends this process by the signal that was caught, if one was. A shell needs to see that, or a
/// script's loop goes on after Ctrl-C.
pub fn exit_if_signalled() {
    if let Some(signal) = caught() {
        let _ = signal_hook::low_level::emulate_default_handler(signal.as_raw());
    }
}

pub(crate) fn caught() -> Option<Signal> {
    Signal::from_named_raw(CAUGHT.load(Ordering::Relaxed) as i32)
}
