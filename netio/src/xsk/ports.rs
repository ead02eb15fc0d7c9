//! One thread's AF_XDP sockets, as [`FramePorts`].

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use xdp::slab::{HeapSlab, Slab};

use super::queue::{BURST, Xsk};
use crate::{FramePorts, FrameSender};

/// The longest sleep while frames wait for room in a device's queue.
const RETRY_AFTER: Duration = Duration::from_micros(200);

pub(super) enum Socket {
    Own(Box<Xsk>),
    /// An interface with fewer queues than there are threads has no socket for each to send on.
    Shared(Arc<Mutex<Xsk>>),
}

impl Socket {
    #[inline]
    fn with<T>(&mut self, work: impl FnOnce(&mut Xsk) -> T) -> T {
        match self {
            Socket::Own(xsk) => work(xsk),
            Socket::Shared(xsk) => work(&mut xsk.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }
}

pub struct XskPorts {
    /// Frames on loan from a socket. They are empty between calls.
    unread: HeapSlab,
    read: HeapSlab,
    /// The queues that this thread reads: the port, and an index into the sender's sockets.
    queues: Vec<(u8, usize)>,
    /// Kept so that sleeping allocates nothing. It refers to `_sources`.
    watched: Vec<PollFd<'static>>,
    _sources: Vec<OwnedFd>,
    sender: XskSender,
}

// SAFETY: the only parts that are not `Send` are frames, and none is held between calls.
unsafe impl Send for XskPorts {}

pub struct XskSender {
    /// First the one that sends on each port, in the ports' order.
    sockets: Vec<Socket>,
    /// By port: whether it has frames to send.
    waiting: Vec<bool>,
}

impl XskPorts {
    /// `sockets` starts with one for each of `ports`. `sources` are the sockets of `queues`.
    pub(super) fn new(
        ports: usize,
        sockets: Vec<Socket>,
        queues: Vec<(u8, usize)>,
        sources: Vec<OwnedFd>,
    ) -> XskPorts {
        let watch = |source: &OwnedFd| {
            // SAFETY: the descriptor stays open for as long as the ports, which alone use this.
            let source = unsafe { BorrowedFd::borrow_raw(source.as_raw_fd()) };
            PollFd::from_borrowed_fd(source, PollFlags::IN)
        };
        XskPorts {
            unread: HeapSlab::with_capacity(BURST),
            read: HeapSlab::with_capacity(BURST),
            queues,
            watched: sources.iter().map(watch).collect(),
            _sources: sources,
            sender: XskSender {
                sockets,
                waiting: vec![false; ports],
            },
        }
    }

    /// Plain forwarding: sends a burst from each queue out again, edited in place and not copied.
    pub fn reflect(&mut self, mut edit: impl FnMut(&mut [u8])) {
        for &(_, place) in &self.queues {
            self.sender.sockets[place].with(|xsk| {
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
        let mut total = 0;
        for &(port, place) in &self.queues {
            let count = self.sender.sockets[place].with(|xsk| {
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
            self.sender.sockets[place].with(|xsk| xsk.take_back(&mut self.read));
            total += count;
        }
        if total == 0 {
            self.sender.flush();
        }
        total
    }

    fn sender(&mut self) -> &mut XskSender {
        &mut self.sender
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        let limit = match expecting && self.sender.waiting.contains(&true) {
            true => limit.min(RETRY_AFTER),
            false => limit,
        };
        // Whatever ended the sleep, the caller polls again.
        let _ = rustix::event::poll(&mut self.watched, Timespec::try_from(limit).ok().as_ref());
    }
}

impl FrameSender for XskSender {
    #[inline]
    fn send_with(&mut self, port: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        if let Some(waiting) = self.waiting.get_mut(usize::from(port)) {
            *waiting = true;
            self.sockets[usize::from(port)].with(|xsk| xsk.send_with(len, fill));
        }
    }

    #[inline]
    fn flush(&mut self) {
        for (waiting, socket) in self.waiting.iter_mut().zip(&mut self.sockets) {
            *waiting = *waiting && !socket.with(Xsk::flush);
        }
    }
}
