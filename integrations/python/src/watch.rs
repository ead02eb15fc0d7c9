//! Noticing Ctrl-C, and a group's closing, while the interpreter is released.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::failure;

/// The longest wait between two looks.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Asked now and then by work that may take long.
#[derive(Default)]
pub(crate) struct InterruptCheck<'a> {
    closed: Option<&'a AtomicBool>,
    last_look: Option<Instant>,
}

impl<'a> InterruptCheck<'a> {
    pub(crate) fn of(closed: &'a AtomicBool) -> InterruptCheck<'a> {
        InterruptCheck {
            closed: Some(closed),
            last_look: None,
        }
    }

    /// Runs Python's signal handlers if that is due. An error means that the work must stop.
    pub(crate) fn check(&mut self) -> PyResult<()> {
        let now = Instant::now();
        if self
            .last_look
            .is_none_or(|last| now >= last + POLL_INTERVAL)
        {
            // Handlers run only on the main thread, so the others need not queue for the GIL.
            if rustix::thread::gettid() == rustix::process::getpid() {
                Python::try_attach(|py| py.check_signals()).transpose()?;
            }
            self.last_look = Some(Instant::now());
        }
        match self.closed {
            Some(closed) if closed.load(Ordering::Acquire) => {
                Err(failure("the group was closed during this call"))
            }
            _ => Ok(()),
        }
    }
}
