//! What a caller sleeps on until its port has a datagram.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, IoContext};
use crate::sleep_until_readable;

/// A port's sockets at one moment. A clone keeps them open, so it can sleep while another thread
/// uses the port. An epoll set could follow changes, but each packet would pay for its wake-up.
#[derive(Clone)]
pub struct PollFds(Arc<[OwnedFd]>);

impl PollFds {
    pub(super) fn new<'a>(
        sockets: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> Result<PollFds, Error> {
        let copies = sockets.into_iter().map(|it| it.try_clone_to_owned());
        let copies: Result<_, _> = copies.collect();
        copies.map(PollFds).during("duplicate a socket")
    }

    pub fn sleep(&self, limit: Duration) {
        sleep_until_readable(&self.0, limit);
    }
}
