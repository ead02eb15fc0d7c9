//! Telling a forked child from its parent, without a system call for each call of the library.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

static GENERATION: AtomicU32 = AtomicU32::new(0);

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
}

/// A number that is higher in each process that is forked from this one from now on.
#[inline]
pub(crate) fn generation() -> u32 {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        // SAFETY: the handler only adds to an atomic, which a forked child may do.
        let error = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        assert_eq!(error, 0, "there is no memory for a fork handler");
    });
    GENERATION.load(Ordering::Relaxed)
}
