//! A ring of send buffers, which leave in order and are posted in batches.

use std::ptr::null_mut;

use super::Error;
use super::abi::*;
use super::buffers::Buffers;
use super::library::{Owned, succeeded};

/// Set in the `wr_id` of a send, above its number, which counts from 1.
pub const SEND_ID: u64 = 1 << 63;
/// A completion costs a write over PCIe, and vouches for all earlier sends too.
const MOST_UNSIGNALLED: usize = 64;
/// A longer batch would keep the link idle while it is filled.
const LONGEST_BATCH: usize = 16;

pub struct SendQueue {
    buffers: Buffers,
    post_send: PostSend,
    depth: u64,
    most_inline: usize,
    /// So many sends in a row include a signalled one. It is within the depth, so a full queue
    /// always has a completion to come.
    signal_interval: u64,
    next_signalled: u64,
    /// How many sends have been written, and have left their buffers.
    written: u64,
    completed: u64,
    batch: Box<[(SendWr, Sge); LONGEST_BATCH]>,
    batched: usize,
}

// SAFETY: the pointers in the batch lead into the batch, and are set anew for each post.
unsafe impl Send for SendQueue {}

impl SendQueue {
    pub fn new(buffers: Buffers, depth: usize, most_inline: usize, post_send: PostSend) -> Self {
        let signal_interval = (depth / 2).clamp(1, MOST_UNSIGNALLED) as u64;
        SendQueue {
            buffers,
            post_send,
            depth: depth as u64,
            most_inline,
            signal_interval,
            next_signalled: signal_interval,
            written: 0,
            completed: 0,
            batch: Box::new([(SendWr::zeroed(), Sge::zeroed()); LONGEST_BATCH]),
            batched: 0,
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.written - self.completed == self.depth
    }

    /// Adds a message to the batch. Returns whether that must now be posted.
    #[inline]
    pub fn push(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        assert!(!self.is_full());
        let index = (self.written % self.depth) as usize;
        // SAFETY: the queue is not full, so the last send from this buffer has completed.
        fill(&mut unsafe { self.buffers.get(index) }[..len]);
        self.written += 1;
        let (request, element) = &mut self.batch[self.batched];
        *element = self.buffers.element(index);
        element.length = len as u32;
        request.wr_id = SEND_ID | self.written;
        request.opcode = IBV_WR_SEND;
        // To some adapters an element of no bytes means 2 GiB.
        request.num_sge = (len > 0).into();
        request.send_flags = 0;
        if len <= self.most_inline {
            request.send_flags |= IBV_SEND_INLINE;
        }
        if self.written == self.next_signalled {
            self.next_signalled += self.signal_interval;
            request.send_flags |= IBV_SEND_SIGNALED;
        }
        self.batched += 1;
        self.batched == LONGEST_BATCH
    }

    /// Has the next send signalled, and returns its `wr_id`.
    pub fn signal_next(&mut self) -> u64 {
        self.next_signalled = self.written + 1;
        SEND_ID | self.next_signalled
    }

    /// Hands the batch to the device, with one doorbell.
    #[inline]
    pub fn post(&mut self, pair: &Owned<Qp>) -> Result<(), Error> {
        let mut first = null_mut();
        let batched = std::mem::take(&mut self.batched);
        for (request, element) in self.batch[..batched].iter_mut().rev() {
            (request.next, request.sg_list) = (first, element);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        let mut refused = null_mut();
        // SAFETY: the list is whole, and is copied by the call. Its buffers are registered, and
        // are not written again before they have completed.
        succeeded(unsafe { (self.post_send)(pair.as_ptr(), first, &raw mut refused) })
            .map_err(Error::during("send on the queue pair"))
    }

    #[inline]
    pub fn complete(&mut self, id: u64) {
        self.completed = id & !SEND_ID;
    }
}
