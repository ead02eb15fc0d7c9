//! One thread's AF_XDP sockets, as [`FramePorts`].

use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use xdp::slab::{HeapSlab, Slab};

use super::deal::{Hand, Mailbox};
use super::queue::{BURST, Xsk};
use crate::{FramePorts, FrameSender};

/// The longest sleep while frames wait for room in a device's queue, or the thread for its sockets.
const RETRY_AFTER: Duration = Duration::from_micros(200);

pub struct XskPorts {
    /// Frames on loan from a socket. They are empty between calls.
    unread: HeapSlab,
    read: HeapSlab,
    /// False while the sockets are being dealt anew, when the sender has none.
    has_hand: bool,
    sender: XskSender,
}

// SAFETY: the only parts that are not `Send` are frames, and none is held between calls.
unsafe impl Send for XskPorts {}

pub struct XskSender {
    hand: Hand,
    mailbox: Arc<Mailbox>,
    /// By port: whether it has frames to send.
    waiting: Vec<bool>,
}

impl XskPorts {
    pub(super) fn new(mailbox: Arc<Mailbox>, ports: usize) -> XskPorts {
        XskPorts {
            unread: HeapSlab::with_capacity(BURST),
            read: HeapSlab::with_capacity(BURST),
            has_hand: false,
            sender: XskSender {
                hand: Hand::default(),
                mailbox,
                waiting: vec![false; ports],
            },
        }
    }

    #[inline]
    fn read_mail(&mut self) {
        if self.sender.mailbox.has_news() {
            let mut held = self.has_hand.then(|| std::mem::take(&mut self.sender.hand));
            self.sender.mailbox.exchange(&mut held);
            self.has_hand = held.is_some();
            self.sender.hand = held.unwrap_or_default();
        }
    }

    /// Plain forwarding: sends a burst from each queue out again, edited in place and not copied.
    pub fn reflect(&mut self, mut edit: impl FnMut(&mut [u8])) {
        self.read_mail();
        let Hand {
            readers, sockets, ..
        } = &mut self.sender.hand;
        for &(_, place) in &*readers {
            sockets[place].with(|xsk| {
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
        self.read_mail();
        let mut total = 0;
        for reader in 0..self.sender.hand.readers.len() {
            let (port, place) = self.sender.hand.readers[reader];
            let count = self.sender.hand.sockets[place].with(|xsk| {
                // SAFETY: the frames go back to the socket below, and `self` holds it till then.
                let count = unsafe { xsk.lend(&mut self.unread) };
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
            self.sender.hand.sockets[place].with(|xsk| xsk.take_back(&mut self.read));
            total += count;
        }
        if total == 0 {
            self.sender.flush();
        }
        total
    }

    #[inline]
    fn sender(&mut self) -> &mut XskSender {
        self.read_mail();
        &mut self.sender
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        let limit = match !self.has_hand || (expecting && self.sender.waiting.contains(&true)) {
            true => limit.min(RETRY_AFTER),
            false => limit,
        };
        let limit = Timespec::try_from(limit).ok();
        // Whatever ended the sleep, the caller polls again.
        let _ = rustix::event::poll(&mut self.sender.hand.watched, limit.as_ref());
    }
}

impl FrameSender for XskSender {
    #[inline]
    fn send_with(&mut self, port: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Some(&Some(place)) = self.hand.senders.get(usize::from(port)) else {
            return self.mailbox.unsent.add(1);
        };
        self.waiting[usize::from(port)] = true;
        self.hand.sockets[place].with(|xsk| xsk.send_with(len, fill));
    }

    #[inline]
    fn flush(&mut self) {
        let Hand {
            senders, sockets, ..
        } = &mut self.hand;
        for (waiting, place) in self.waiting.iter_mut().zip(&*senders) {
            *waiting = *waiting && place.is_some_and(|place| !sockets[place].with(Xsk::flush));
        }
    }
}
