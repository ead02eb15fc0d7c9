//! Turning errors and panics into return values, with a message kept for the thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use wiresum_collective::Error;

pub(crate) const OK: c_int = 0;
pub(crate) const PENDING: c_int = 1;
const INVALID: c_int = -1;
const FAILED: c_int = -2;

pub(crate) struct Failure {
    status: c_int,
    message: String,
    rank: Option<usize>,
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Failure {
        Failure {
            status: INVALID,
            message: message.into(),
            rank: None,
        }
    }

    pub fn bug(cause: &str) -> Failure {
        Failure {
            status: FAILED,
            ..Failure::invalid(format!("a bug in wiresum: {cause}"))
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure {
            status: if error.is_usage() { INVALID } else { FAILED },
            message: error.to_string(),
            rank: error.rank(),
        }
    }
}

thread_local! {
    static LAST: RefCell<(CString, Option<usize>)> = RefCell::default();
}

/// Runs the body of an exported function.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result<c_int, Failure>) -> c_int {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(status)) => status,
        Ok(Err(failure)) => record(failure),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
            record(Failure::bug(text.unwrap_or("a panic")))
        }
    }
}

#[cold]
fn record(failure: Failure) -> c_int {
    let message = CString::new(failure.message.replace('\0', " ")).unwrap_or_default();
    // An `atexit` handler runs when the thread's variables are gone.
    let _ = LAST.try_with(|last| last.replace((message, failure.rank)));
    failure.status
}

pub(crate) fn last_message() -> *const c_char {
    LAST.try_with(|last| last.borrow().0.as_ptr())
        .unwrap_or(c"the thread is ending, and keeps no message".as_ptr())
}

pub(crate) fn last_rank() -> c_int {
    let rank = LAST.try_with(|last| last.borrow().1).ok().flatten();
    rank.map_or(-1, |rank| rank as c_int)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        assert_eq!(guard(|| panic!("slot {}\0!", 7)), FAILED);
        LAST.with_borrow(|last| assert_eq!(&*last.0, c"a bug in wiresum: slot 7 !"));
    }
}
