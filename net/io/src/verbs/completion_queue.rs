//! A completion queue, and the channel that wakes a sleeper.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;

use super::abi::*;
use super::library::{Library, Owned, succeeded, text};
use super::{Device, Error};

/// The most completions that one poll takes.
pub const BURST: usize = 32;

pub struct CompletionQueue {
    queue: Owned<Cq>,
    channel: Owned<CompChannel>,
    library: &'static Library,
    poll_cq: unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int,
    req_notify_cq: unsafe extern "C" fn(*mut Cq, c_int) -> c_int,
    polled: [Wc; BURST],
}

impl CompletionQueue {
    pub fn new(device: &Device, entries: usize) -> Result<CompletionQueue, Error> {
        let (library, context) = (device.library, device.context.as_ptr());
        // SAFETY: the context is open.
        let channel = unsafe {
            let channel = (library.ibv_create_comp_channel)(context);
            Owned::new(channel, library.ibv_destroy_comp_channel)
        };
        let channel = channel.map_err(Error::during("create a completion channel"))?;
        // SAFETY: the context is open, and the channel is of it.
        let queue = unsafe {
            let entries = entries as c_int;
            let queue = (library.ibv_create_cq)(context, entries, null_mut(), channel.as_ptr(), 0);
            Owned::new(queue, library.ibv_destroy_cq)
        };
        let completions = CompletionQueue {
            queue: queue.map_err(Error::pinning("create a completion queue"))?,
            channel,
            library,
            poll_cq: device.context.fields().poll_cq,
            req_notify_cq: device.context.fields().req_notify_cq,
            polled: [Wc::zeroed(); BURST],
        };
        let unblocked = rustix::io::ioctl_fionbio(&completions, true).map_err(io::Error::from);
        unblocked.map_err(Error::during("set up a completion channel"))?;
        Ok(completions)
    }

    pub fn as_ptr(&self) -> *mut Cq {
        self.queue.as_ptr()
    }

    /// Takes up to [`BURST`] completions. One that failed is the error, as it stops its queue.
    #[inline]
    pub fn poll(&mut self) -> Result<&[Wc], Error> {
        // SAFETY: the queue lives, and the array has that many entries.
        let count =
            unsafe { (self.poll_cq)(self.as_ptr(), BURST as c_int, self.polled.as_mut_ptr()) };
        let Ok(count) = usize::try_from(count) else {
            let source = io::Error::other(format!("the provider returned {count}"));
            return Err(Error::during("poll a completion queue")(source));
        };
        let polled = &self.polled[..count];
        match polled.iter().find(|it| it.status != IBV_WC_SUCCESS) {
            Some(failed) => Err(self.failure(failed)),
            None => Ok(polled),
        }
    }

    #[cold]
    fn failure(&self, completion: &Wc) -> Error {
        Error::Completion {
            // SAFETY: it gives a constant string for any number.
            status: unsafe { text((self.library.ibv_wc_status_str)(completion.status)) },
            vendor_code: completion.vendor_err,
        }
    }

    /// Has the next completion, but none that is queued already, make the channel readable.
    pub fn arm(&mut self) -> Result<(), Error> {
        let (mut queue, mut context) = (null_mut(), null_mut());
        let (library, channel) = (self.library, self.channel.as_ptr());
        // SAFETY: the channel lives, and has one queue. Destroying that waits for each event's
        // acknowledgement.
        unsafe {
            while (library.ibv_get_cq_event)(channel, &raw mut queue, &raw mut context) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
        let cause = io::Error::last_os_error();
        if cause.kind() != io::ErrorKind::WouldBlock {
            return Err(Error::during("wait for the RDMA device")(cause));
        }
        // SAFETY: the queue lives.
        succeeded(unsafe { (self.req_notify_cq)(self.as_ptr(), 0) })
            .map_err(Error::during("arm a completion queue"))
    }
}

impl AsFd for CompletionQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel keeps it open.
        unsafe { BorrowedFd::borrow_raw(self.channel.fields().fd) }
    }
}
