//! Which datagrams can leave together.

use std::net::UdpSocket;
use std::ops::Range;

use rustix::io::Errno;
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::wire::gso::{MAX_BYTES, MAX_DATAGRAMS};

use crate::socket;

/// Datagrams that lie end to end in a buffer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub bytes: Range<usize>,
    /// The length of each, but perhaps the last.
    segment: usize,
    count: usize,
}

impl Batch {
    pub const MAX_BYTES: usize = MAX_BYTES;

    /// A kernel that does not know the option would send a batch as one datagram.
    pub fn check_kernel(socket: &UdpSocket) -> Result<(), Errno> {
        let known = socket::get_option::<1>(socket, libc::SOL_UDP, libc::UDP_SEGMENT);
        known.map(drop).map_err(|_| Errno::NOPROTOOPT)
    }

    /// Whether a send failed for being a batch: over IPsec, say, or on older kernels without
    /// checksum offload.
    pub fn is_refusal(error: Errno) -> bool {
        matches!(error, Errno::IO | Errno::INVAL | Errno::MSGSIZE)
    }

    pub fn of_one(datagram: Range<usize>) -> Batch {
        Batch {
            segment: datagram.len(),
            bytes: datagram,
            count: 1,
        }
    }

    /// One that takes no other datagram.
    pub fn alone(datagram: Range<usize>) -> Batch {
        Batch {
            segment: 0,
            ..Batch::of_one(datagram)
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Where the kernel must segment it, if anywhere.
    pub fn segment(&self) -> Option<usize> {
        (self.count > 1).then_some(self.segment)
    }

    /// A shorter one must look like a data packet, so that a capture can be split again.
    #[inline]
    pub fn takes(&self, datagram: &Range<usize>) -> bool {
        self.bytes.end == datagram.start
            && (datagram.len() == self.segment || datagram.len().is_multiple_of(PAYLOAD_UNIT))
            && (1..=self.segment).contains(&datagram.len())
            && self.bytes.len() == self.count * self.segment
            && self.count < MAX_DATAGRAMS
            && datagram.end - self.bytes.start <= Batch::MAX_BYTES
    }

    /// Adds a datagram for which [`Batch::takes`] holds.
    #[inline]
    pub fn push(&mut self, datagram: Range<usize>) {
        self.bytes.end = datagram.end;
        self.count += 1;
    }

    pub fn datagrams<'a>(&self, buffer: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        buffer[self.bytes.clone()].chunks(self.segment.max(1))
    }
}
