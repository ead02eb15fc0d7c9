//! How much memory a socket gets, and in what chunks.

use wiresum_protocol::wire::vlan::TAG_LEN;

use crate::{Nic, ZeroCopy};

/// What XDP reserves in front of each frame.
const HEADROOM: usize = 256;
pub const PAGE: usize = 4096;
const ETHERNET_LEN: usize = 14 + TAG_LEN;
pub const MAX_MTU: usize = PAGE - HEADROOM - ETHERNET_LEN;
/// The longest packet in one chunk where a driver chains them, and so rounds them down to 3 KiB.
const CHAINED_MTU: usize = 3046;
/// Taken for a receive ring whose size the driver does not tell.
const USUAL_RING: u32 = 1024;
/// mlx5 takes buffers this many at a time, or none.
const REFILL_STEP: u32 = 64;

/// A switch's frames to receive into, shared out over all queues within the bounds below.
const RECEIVE_FRAMES: u32 = 4096;
const MOST_FRAMES: u32 = 2048;
/// The widest window, for an interface that is one of many and has one queue.
const FEWEST_FRAMES: u32 = 256;
/// A NIC's hash can put all the ranks on one queue.
const FEWEST_WITH_QUEUES: u32 = 1024;

/// The same total and upper bound where no frame may be lost, and so all must fit one queue.
const DEEP_RECEIVE_FRAMES: u32 = 65_536;
const MOST_DEEP_FRAMES: u32 = 8192;

/// The frames that a socket's user needs room for. Both are powers of two.
#[derive(Clone, Copy)]
pub struct UmemConfig {
    /// Those that can wait to be read.
    pub receive: u32,
    /// Those that can be on their way out.
    pub send: u32,
}

impl UmemConfig {
    pub const WORKER: UmemConfig = UmemConfig {
        receive: 1024,
        send: 1024,
    };

    /// For each queue of `nic`, where the switch has `total` on all its NICs.
    pub fn of_switch(nic: &Nic, total: u32) -> UmemConfig {
        let fewest = match nic.receive_queues() {
            1 => FEWEST_FRAMES,
            _ => FEWEST_WITH_QUEUES,
        };
        let frames = 1 << (RECEIVE_FRAMES / total).clamp(fewest, MOST_FRAMES).ilog2();
        UmemConfig {
            receive: frames,
            send: frames,
        }
    }

    /// The same with a longer receive ring.
    pub fn deep(nic: &Nic, total: u32) -> UmemConfig {
        let usual = UmemConfig::of_switch(nic, total);
        let frames = (DEEP_RECEIVE_FRAMES / total).clamp(usual.receive, MOST_DEEP_FRAMES);
        UmemConfig {
            receive: 1 << frames.ilog2(),
            ..usual
        }
    }

    /// Those that can be in flight, each with its answer.
    pub fn frames(self) -> u32 {
        self.receive.min(self.send)
    }

    /// What such a socket on `nic` locks, in the mode that it tries first.
    pub fn locked_bytes(self, nic: &Nic) -> u64 {
        let layout = UmemLayout::new(nic, self, matches!(nic.zero_copy(), ZeroCopy::Try { .. }));
        u64::from(layout.rx_frames + layout.send) * layout.chunk as u64
    }
}

/// The longest IP packet that a socket on `nic` carries.
pub fn socket_mtu(nic: &Nic) -> usize {
    let most = match nic.zero_copy() {
        ZeroCopy::Try { multi_buffer: true } => CHAINED_MTU,
        _ => MAX_MTU,
    };
    most.min(nic.single_buffer_mtu() as usize)
}

pub struct UmemLayout {
    /// The frames for receiving, and for sending.
    pub rx_frames: u32,
    pub send: u32,
    /// The bytes of each, and of the longest frame.
    pub chunk: usize,
    pub longest: usize,
}

impl UmemLayout {
    /// With zero-copy all the queue's traffic arrives in our memory, the host's too. So chunks are
    /// whole pages, of which drivers that round down to 1 KiB still use enough. And the NIC's ring
    /// gets frames of its own, so that it goes on when our reader has stopped.
    pub fn new(nic: &Nic, config: UmemConfig, zero_copy: bool) -> UmemLayout {
        let longest = ETHERNET_LEN + socket_mtu(nic);
        let (mut rx_frames, mut send) = (config.receive, config.send);
        if zero_copy {
            rx_frames += nic.receive_ring().unwrap_or(USUAL_RING) + REFILL_STEP;
            // Intel's drivers give sent frames back a quarter of a ring at a time.
            let half_ring = nic.xdp_send_frames().unwrap_or(0) / 2;
            send = send.max(half_ring.next_power_of_two());
        }
        let is_small = !zero_copy && HEADROOM + longest <= PAGE / 2;
        UmemLayout {
            rx_frames,
            send,
            chunk: if is_small { PAGE / 2 } else { PAGE },
            longest,
        }
    }
}
