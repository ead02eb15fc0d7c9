//! What a caller sleeps on until its port has a datagram.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, IoContext};
use crate::sleep_until_readable;

/// A port's sockets at one moment. A clone keeps them open, so it can sleep while another thread
/// uses the port. An epoll set could follow changes, but each packet would pay for its wake-up.
#[derive(Clone)]
pub struct PollFds {
    sockets: Arc<[OwnedFd]>,
    longest_sleep: Duration,
}

impl PollFds {
    pub(super) fn new<'a>(
        sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> Result<PollFds, Error> {
        let copies = sockets.into_iter().map(|it| it.try_clone_to_owned());
        let copies: Result<_, _> = copies.collect();
        Ok(PollFds {
            sockets: copies.during("duplicate a socket")?,
            longest_sleep: Duration::MAX,
        })
    }

    /// For a port that can wake nobody, and is to be polled at this interval.
    pub(super) fn timer(interval: Duration) -> PollFds {
        PollFds {
            sockets: Arc::default(),
            longest_sleep: interval,
        }
    }

    pub fn sleep(&self, limit: Duration) {
        sleep_until_readable(&self.sockets, limit.min(self.longest_sleep));
    }

    /// As [`PollFds::sleep`], but `other` ends the sleep too.
    pub fn sleep_with(&self, other: BorrowedFd, limit: Duration) {
        let all = Vec::from_iter(self.sockets.iter().map(AsFd::as_fd).chain([other]));
        sleep_until_readable(&all, limit.min(self.longest_sleep));
    }
}
