//! A completion queue, and the channel that wakes a sleeper.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;

use super::abi::*;
use super::library::{Library, Owned, succeeded, text};
use super::timestamps::Clock;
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
    clock: Option<Clock>,
}

impl CompletionQueue {
    /// With a `clock` it can also be polled with timestamps.
    pub fn new(
        device: &Device,
        entries: usize,
        clock: Option<Clock>,
    ) -> Result<CompletionQueue, Error> {
        let (library, context) = (device.library, device.context.as_ptr());
        // SAFETY: the context is open.
        let channel = unsafe {
            let channel = (library.ibv_create_comp_channel)(context);
            Owned::new(channel, library.ibv_destroy_comp_channel)
        };
        let channel = channel.map_err(Error::during("create a completion channel"))?;
        let create_extended = device.extensions().create_cq_ex.filter(|_| clock.is_some());
        let clock = create_extended.and(clock);
        let mut attributes = CqInitAttrEx {
            cqe: entries as u32,
            channel: channel.as_ptr(),
            wc_flags: IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
            ..CqInitAttrEx::zeroed()
        };
        // SAFETY: the context is open, and the channel is of it.
        let queue = unsafe {
            let entries = entries as c_int;
            let queue = match create_extended {
                Some(create) => create(context, &raw mut attributes),
                None => (library.ibv_create_cq)(context, entries, null_mut(), channel.as_ptr(), 0),
            };
            Owned::new(queue, library.ibv_destroy_cq)
        };
        let completions = CompletionQueue {
            queue: queue.map_err(Error::pinning("create a completion queue"))?,
            channel,
            library,
            poll_cq: device.context.fields().poll_cq,
            req_notify_cq: device.context.fields().req_notify_cq,
            polled: [Wc::zeroed(); BURST],
            clock,
        };
        let unblocked = rustix::io::ioctl_fionbio(&completions, true).map_err(io::Error::from);
        unblocked.map_err(Error::during("set up a completion channel"))?;
        Ok(completions)
    }

    pub fn as_ptr(&self) -> *mut Cq {
        self.queue.as_ptr()
    }

    pub fn clock(&self) -> Option<Clock> {
        self.clock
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

    /// Takes one completion, with its timestamp. The queue has a clock.
    pub fn poll_stamped(&mut self) -> Result<Option<(Wc, u64)>, Error> {
        assert!(self.clock.is_some());
        let (queue, mut completion) = (self.as_ptr().cast::<CqEx>(), Wc::zeroed());
        // SAFETY: a queue with a clock is an extended one. The attribute is one empty mask.
        match unsafe { ((*queue).start_poll)(queue, &mut 0) } {
            libc::ENOENT => return Ok(None),
            status => succeeded(status).map_err(Error::during("poll a completion queue"))?,
        }
        // SAFETY: a poll has started, and the queue was made for these readings.
        let timestamp = unsafe {
            (completion.wr_id, completion.status) = ((*queue).wr_id, (*queue).status);
            match completion.status {
                IBV_WC_SUCCESS => completion.byte_len = ((*queue).read_byte_len)(queue),
                _ => completion.vendor_err = ((*queue).read_vendor_err)(queue),
            }
            let timestamp = ((*queue).read_completion_ts)(queue);
            ((*queue).end_poll)(queue);
            timestamp
        };
        match completion.status {
            IBV_WC_SUCCESS => Ok(Some((completion, timestamp))),
            _ => Err(self.failure(&completion)),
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
