//! An unreliable-connected queue pair, with its buffers and completions.

use std::ffi::c_int;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::abi::*;
use super::buffers::Buffers;
use super::completion_queue::{BURST, CompletionQueue};
use super::library::{Owned, succeeded};
use super::receive_queue::ReceiveQueue;
use super::send_queue::{SEND_ID, SendQueue};
use super::timestamps::{Clock, Stopwatch};
use super::{Device, Error, Gid};

/// No call tells how much a device can send inline, so these are tried in turn.
const INLINE_SIZES: [u32; 4] = [256, 128, 64, 0];
/// How long a send waits for room, not counting time in which this process did not run.
const STALL_LIMIT: Duration = Duration::from_secs(10);
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, Debug)]
pub struct QueueSizes {
    /// The bytes of the longest message, in either direction.
    pub message: usize,
    /// How many messages can wait to leave.
    pub send: usize,
    /// How many can wait to be received. The device drops any more.
    pub receive: usize,
}

/// After an error from any method it is of no more use. Its descriptor becomes readable as
/// [`QueuePair::arm`] says.
pub struct QueuePair {
    // In the order in which they must be dropped.
    pair: Owned<Qp>,
    sends: SendQueue,
    receives: ReceiveQueue,
    completions: CompletionQueue,
    _domain: Owned<Pd>,
    device: Device,
    /// Present while timestamps are on.
    stopwatch: Option<Stopwatch>,
}

impl QueuePair {
    /// It has its number, and all of its receive buffers posted.
    pub fn new(device: Device, sizes: QueueSizes) -> Result<QueuePair, Error> {
        let (library, context) = (device.library, &device.context);
        // SAFETY: the context is open.
        let domain = unsafe {
            Owned::new(
                (library.ibv_alloc_pd)(context.as_ptr()),
                library.ibv_dealloc_pd,
            )
        };
        let domain = domain.map_err(Error::during("allocate a protection domain"))?;
        let buffers = |count| Buffers::register(library, &domain, sizes.message, count);
        let (outgoing, incoming) = (buffers(sizes.send)?, buffers(sizes.receive)?);
        let queues = |clock| {
            // One for both directions, so that polling for messages also finds a failed send.
            let completions = CompletionQueue::new(&device, sizes.send + sizes.receive, clock)?;
            let (pair, most_inline) = create(&device, &domain, &completions, sizes)?;
            Ok::<_, Error>((completions, pair, most_inline))
        };
        // An mlx5 whose clock runs only in real time has a clock, but refuses such a pair.
        let stamped = Clock::of(&device).and_then(|clock| queues(Some(clock)).ok());
        let (completions, pair, most_inline) = stamped.map_or_else(|| queues(None), Ok)?;
        let mut pair = QueuePair {
            pair,
            sends: SendQueue::new(
                outgoing,
                sizes.send,
                most_inline,
                context.fields().post_send,
            ),
            receives: ReceiveQueue::new(incoming, sizes.receive, context.fields().post_recv),
            completions,
            _domain: domain,
            device,
            stopwatch: None,
        };
        let attributes = QpAttr {
            port_num: pair.gid().port,
            ..QpAttr::zeroed()
        };
        let given = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        pair.enter(IBV_QPS_INIT, attributes, given)
            .map_err(Error::during("initialise a queue pair"))?;
        pair.receives.repost(&pair.pair)?;
        Ok(pair)
    }

    /// It has 24 bits.
    pub fn number(&self) -> u32 {
        self.pair.fields().qp_num
    }

    pub fn gid(&self) -> &Gid {
        self.device.gid()
    }

    /// Once, before the first send. Both directions start at packet sequence number 0. `path_mtu`
    /// is a power of two from 256 to 4,096; a longer message takes several packets. The kernel
    /// looks for the next hop's MAC address here, for about a second.
    pub fn connect(
        &mut self,
        peer: Ipv4Addr,
        peer_number: u32,
        path_mtu: usize,
    ) -> Result<(), Error> {
        assert!(path_mtu.is_power_of_two() && path_mtu >= 256);
        let gid = self.gid().clone();
        gid.check_path_mtu(path_mtu)?;
        let mut attributes = QpAttr::zeroed();
        attributes.path_mtu = IBV_MTU_256 + (path_mtu / 256).ilog2();
        attributes.dest_qp_num = peer_number;
        let path = &mut attributes.ah_attr;
        (path.is_global, path.port_num) = (1, gid.port);
        path.grh.dgid.raw = peer.to_ipv6_mapped().octets();
        (path.grh.sgid_index, path.grh.hop_limit) = (gid.index, HOP_LIMIT);
        let given = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        self.enter(IBV_QPS_RTR, attributes, given)
            .map_err(|source| match source.raw_os_error() {
                Some(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH) => {
                    let device = gid.device;
                    Error::Unreachable {
                        device,
                        peer,
                        source,
                    }
                }
                _ => Error::during("connect a queue pair")(source),
            })?;
        self.enter(IBV_QPS_RTS, QpAttr::zeroed(), IBV_QP_SQ_PSN)
            .map_err(Error::during("start a queue pair"))
    }

    fn enter(&mut self, state: u32, mut attributes: QpAttr, given: c_int) -> io::Result<()> {
        attributes.qp_state = state;
        let modify = self.device.library.ibv_modify_qp;
        // SAFETY: the queue pair lives, and the attributes hold no pointer.
        succeeded(unsafe {
            modify(
                self.pair.as_ptr(),
                &raw mut attributes,
                IBV_QP_STATE | given,
            )
        })
    }

    /// Queues the message of `len` bytes that `fill` writes, all of them. It leaves at
    /// [`QueuePair::flush`] or sooner. If the queue is full this waits, and never drops.
    #[inline]
    pub fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<(), Error> {
        if self.sends.is_full() {
            self.wait_for_room()?;
        }
        match self.sends.push(len, fill) {
            true => self.flush(),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn flush(&mut self) -> Result<(), Error> {
        self.sends.post(&self.pair)
    }

    #[cold]
    fn wait_for_room(&mut self) -> Result<(), Error> {
        const LONGEST_TURN: Duration = Duration::from_millis(100);
        self.flush()?;
        let (mut waited, mut last) = (Duration::ZERO, Instant::now());
        while waited < STALL_LIMIT {
            self.poll()?;
            if !self.sends.is_full() {
                return Ok(());
            }
            // Soft RoCE sends from a kernel thread, which may need this core.
            std::thread::yield_now();
            let now = Instant::now();
            waited += (now - std::mem::replace(&mut last, now)).min(LONGEST_TURN);
        }
        Err(Error::Stalled(STALL_LIMIT))
    }

    /// Shows messages that have come, in order and without waiting, and returns their number.
    #[inline]
    pub fn receive(&mut self, visit: impl FnMut(&[u8])) -> Result<usize, Error> {
        self.poll()?;
        let count = self.receives.show(visit);
        self.receives.repost(&self.pair)?;
        Ok(count)
    }

    /// Returns whether anything had completed.
    #[inline]
    fn poll(&mut self) -> Result<bool, Error> {
        if self.stopwatch.is_some() {
            return self.poll_stamped();
        }
        let polled = self.completions.poll()?;
        for completion in polled {
            match completion.wr_id & SEND_ID {
                0 => self.receives.complete(completion),
                _ => self.sends.complete(completion.wr_id),
            }
        }
        Ok(!polled.is_empty())
    }

    #[inline(never)]
    fn poll_stamped(&mut self) -> Result<bool, Error> {
        let stopwatch = self.stopwatch.as_mut().expect("timestamps are on");
        let mut count = 0;
        while count < BURST
            && let Some((completion, timestamp)) = self.completions.poll_stamped()?
        {
            count += 1;
            if completion.wr_id & SEND_ID == 0 {
                self.receives.complete(&completion);
                stopwatch.note_arrival(timestamp);
            } else {
                self.sends.complete(completion.wr_id);
                stopwatch.note_send(completion.wr_id, timestamp);
            }
        }
        Ok(count > 0)
    }

    /// On a device without a clock they stay off.
    pub fn set_timestamps(&mut self, on: bool) {
        let clock = self.completions.clock().filter(|_| on);
        self.stopwatch = clock.map(|clock| Stopwatch::new(clock, self.sends.signal_next()));
    }

    /// By the device's clock, from the first departure to the latest arrival since the last call.
    pub fn take_round_trip(&mut self) -> Option<Duration> {
        let time = self.stopwatch.as_ref()?.read();
        self.set_timestamps(true);
        time
    }

    /// Must come before each sleep: the next message then makes the descriptor readable, as may a
    /// send that completes. Returns false if a message is waiting already.
    pub fn arm(&mut self) -> Result<bool, Error> {
        self.completions.arm()?;
        while self.receives.is_empty() && self.poll()? {}
        Ok(self.receives.is_empty())
    }
}

impl AsFd for QueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.completions.as_fd()
    }
}

/// Also gives the longest message to send inline.
fn create(
    device: &Device,
    domain: &Owned<Pd>,
    completions: &CompletionQueue,
    sizes: QueueSizes,
) -> Result<(Owned<Qp>, usize), Error> {
    let attempt = |max_inline_data| {
        let mut attributes = QpInitAttr {
            send_cq: completions.as_ptr(),
            recv_cq: completions.as_ptr(),
            cap: QpCap {
                max_send_wr: sizes.send as u32,
                max_recv_wr: sizes.receive as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
            },
            qp_type: IBV_QPT_UC,
            ..QpInitAttr::zeroed()
        };
        // SAFETY: the domain and the completion queue are of one context, and outlive the pair.
        let pair = unsafe {
            let pair = (device.library.ibv_create_qp)(domain.as_ptr(), &raw mut attributes);
            Owned::new(pair, device.library.ibv_destroy_qp)
        };
        pair.map(|pair| (pair, max_inline_data as usize))
    };
    let [most, smaller @ ..] = INLINE_SIZES;
    let created = smaller.into_iter().fold(attempt(most), |created, size| {
        created.or_else(|_| attempt(size))
    });
    created.map_err(|source| match source.raw_os_error() {
        Some(libc::EOPNOTSUPP) => Error::NoUnreliableConnections(device.gid().device.clone()),
        _ => Error::pinning("create an unreliable-connected queue pair")(source),
    })
}
