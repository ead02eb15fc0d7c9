//! What a caller sleeps on until its port has a datagram.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, IoContext};
use crate::sleep_until_readable;

/// A port's sockets at one moment. A clone keeps them open, so it can sleep while another thread
/// uses the port. An epoll set could follow changes, but each packet would pay for its wake-up.
#[derive(Clone)]
pub struct PollFds {
    sockets: Arc<[Arc<dyn AsFd + Send + Sync>]>,
    longest_sleep: Duration,
}

impl PollFds {
    pub(super) fn new<'a>(
        sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> Result<PollFds, Error> {
        let copies = sockets
            .into_iter()
            .map(|it| Ok::<_, io::Error>(Arc::new(it.try_clone_to_owned()?) as _));
        let copies: Result<_, _> = copies.collect();
        Ok(PollFds {
            sockets: copies.during("duplicate a socket")?,
            longest_sleep: Duration::MAX,
        })
    }

    pub(super) fn of(socket: Arc<impl AsFd + Send + Sync + 'static>) -> PollFds {
        PollFds {
            sockets: Arc::new([socket as _]),
            longest_sleep: Duration::MAX,
        }
    }

    pub fn union<'a>(all: impl IntoIterator<Item = &'a PollFds>) -> PollFds {
        let all = Vec::from_iter(all);
        let sleeps = all.iter().map(|it| it.longest_sleep);
        PollFds {
            sockets: all.iter().flat_map(|it| &*it.sockets).cloned().collect(),
            longest_sleep: sleeps.min().unwrap_or(Duration::MAX),
        }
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
