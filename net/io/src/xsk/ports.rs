//! One thread's AF_XDP sockets, as [`FramePorts`].

use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use xdp::slab::{HeapSlab, Slab};

use super::assign::{Assignment, Mailbox};
use super::socket::{BURST, Xsk};
use crate::{FramePorts, FrameSender, LosslessSender};

/// The longest sleep while frames wait for room in a device's queue, or the thread for its sockets.
const RETRY_AFTER: Duration = Duration::from_micros(200);

pub struct XskPorts {
    /// Frames borrowed from a socket. They are empty between calls.
    unread: HeapSlab,
    read: HeapSlab,
    /// False while the sockets are being reassigned, when the sender has none.
    is_assigned: bool,
    sender: XskSender,
}

// SAFETY: the only parts that are not `Send` are frames, and none is held between calls.
unsafe impl Send for XskPorts {}

pub struct XskSender {
    assignment: Assignment,
    mailbox: Arc<Mailbox>,
    /// By port: whether it has frames to send.
    waiting: Vec<bool>,
}

impl XskPorts {
    pub(super) fn new(mailbox: Arc<Mailbox>, ports: usize) -> XskPorts {
        XskPorts {
            unread: HeapSlab::with_capacity(BURST),
            read: HeapSlab::with_capacity(BURST),
            is_assigned: false,
            sender: XskSender {
                assignment: Assignment::default(),
                mailbox,
                waiting: vec![false; ports],
            },
        }
    }

    #[inline]
    fn sync_assignment(&mut self) {
        if self.sender.mailbox.is_pending() {
            let mut held = self
                .is_assigned
                .then(|| std::mem::take(&mut self.sender.assignment));
            self.sender.mailbox.exchange(&mut held);
            self.is_assigned = held.is_some();
            self.sender.assignment = held.unwrap_or_default();
        }
    }

    /// Plain forwarding: sends a burst from each queue out again, edited in place and not copied.
    pub fn reflect(&mut self, mut edit: impl FnMut(&mut [u8])) {
        self.sync_assignment();
        let Assignment {
            readers, sockets, ..
        } = &mut self.sender.assignment;
        for &(_, index) in &*readers {
            sockets[index].with(|xsk| {
                if xsk.reflect(&mut edit) == 0 {
                    xsk.drive();
                }
            });
        }
    }
}

impl FramePorts for XskPorts {
    type Sender = XskSender;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut XskSender)) -> usize {
        self.sync_assignment();
        let mut total = 0;
        for reader in 0..self.sender.assignment.readers.len() {
            let (port, index) = self.sender.assignment.readers[reader];
            let count = self.sender.assignment.sockets[index].with(|xsk| {
                // SAFETY: the frames go back to the socket below, and `self` holds it till then.
                let count = unsafe { xsk.rings.recv(&mut self.unread) };
                if count == 0 {
                    xsk.drive();
                }
                count
            });
            if count == 0 {
                continue;
            }
            while let Some(frame) = self.unread.pop_back() {
                visit(port, &frame, &mut self.sender);
                self.read.push_front(frame);
            }
            self.sender.assignment.sockets[index].with(|xsk| xsk.release(&mut self.read));
            total += count;
        }
        if total == 0 {
            self.sender.flush();
        }
        total
    }

    #[inline]
    fn sender(&mut self) -> &mut XskSender {
        self.sync_assignment();
        &mut self.sender
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        let limit = match !self.is_assigned || (expecting && self.sender.waiting.contains(&true)) {
            true => limit.min(RETRY_AFTER),
            false => limit,
        };
        let limit = Timespec::try_from(limit).ok();
        // Whatever ended the sleep, the caller polls again.
        let _ = rustix::event::poll(&mut self.sender.assignment.watched, limit.as_ref());
    }
}

impl FrameSender for XskSender {
    #[inline]
    fn send_with(&mut self, port: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Some(&Some(index)) = self.assignment.senders.get(usize::from(port)) else {
            return self.mailbox.unsent.add(1);
        };
        self.waiting[usize::from(port)] = true;
        self.assignment.sockets[index].with(|xsk| xsk.send_with(len, fill));
    }

    #[inline]
    fn flush(&mut self) {
        let Assignment {
            senders, sockets, ..
        } = &mut self.assignment;
        for (waiting, index) in self.waiting.iter_mut().zip(&*senders) {
            *waiting = *waiting && index.is_some_and(|index| !sockets[index].with(Xsk::flush));
        }
    }
}

impl LosslessSender for XskSender {
    #[inline]
    fn has_room(&mut self, port: u8) -> bool {
        let Some(&Some(index)) = self.assignment.senders.get(usize::from(port)) else {
            return false;
        };
        self.assignment.sockets[index].with(Xsk::has_room)
    }

    fn has_unsent(&self) -> bool {
        self.waiting.contains(&true)
    }
}
