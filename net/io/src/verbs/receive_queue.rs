//! Receive buffers, each of which is posted, or holds a message that has yet to be shown.

use std::ptr::null_mut;

use super::Error;
use super::abi::*;
use super::buffers::Buffers;
use super::library::{Owned, succeeded};

pub struct ReceiveQueue {
    buffers: Buffers,
    post_recv: PostRecv,
    /// One for each buffer, whose index is its `wr_id`.
    requests: Box<[(RecvWr, Sge)]>,
    /// The index and length of each message that has come, in order.
    arrived: Vec<(usize, usize)>,
}

// SAFETY: the pointers in the requests lead into the requests, and are set anew for each post.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    /// Nothing is posted before [`ReceiveQueue::repost`].
    pub fn new(buffers: Buffers, depth: usize, post_recv: PostRecv) -> ReceiveQueue {
        let request = |index| RecvWr {
            wr_id: index as u64,
            num_sge: 1,
            ..RecvWr::zeroed()
        };
        let requests = (0..depth).map(|index| (request(index), buffers.element(index)));
        ReceiveQueue {
            requests: requests.collect(),
            buffers,
            post_recv,
            arrived: (0..depth).map(|index| (index, 0)).collect(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.arrived.is_empty()
    }

    #[inline]
    pub fn complete(&mut self, completion: &Wc) {
        let message = (completion.wr_id as usize, completion.byte_len as usize);
        self.arrived.push(message);
    }

    /// Returns the number of messages.
    #[inline]
    pub fn show(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        for &(index, len) in &self.arrived {
            // SAFETY: its receive has completed, and it has not been posted since.
            visit(&unsafe { self.buffers.get(index) }[..len]);
        }
        self.arrived.len()
    }

    /// Gives the device the buffers of all messages that have come.
    #[inline]
    pub fn repost(&mut self, pair: &Owned<Qp>) -> Result<(), Error> {
        let (mut first, requests) = (null_mut(), &mut *self.requests);
        let (count, requests) = (requests.len(), requests.as_mut_ptr());
        for (index, _) in self.arrived.drain(..).rev() {
            assert!(index < count);
            // SAFETY: it is in bounds, and no buffer has arrived twice.
            let (request, element) = unsafe { &mut *requests.add(index) };
            (request.next, request.sg_list) = (first, element);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        let mut refused = null_mut();
        // SAFETY: the list is whole, and is copied by the call. Its buffers are registered, and
        // are not read again before they have completed.
        succeeded(unsafe { (self.post_recv)(pair.as_ptr(), first, &raw mut refused) })
            .map_err(Error::during("post receive buffers"))
    }
}
