//! The commands of `linux/ethtool.h`, in the calling thread's network namespace. Those that only
//! read need no privilege.

use std::collections::{BTreeMap, BTreeSet};

use wiresum_ebpf::netlink;

use crate::socket::ioctl;

const GSET: u32 = 0x01;
const GDRVINFO: u32 = 0x03;
const GCOALESCE: u32 = 0x0e;
const GRINGPARAM: u32 = 0x10;
const GSTRINGS: u32 = 0x1b;
const GPFLAGS: u32 = 0x27;
const GRXFH: u32 = 0x29;
const GRXFHINDIR: u32 = 0x38;
const GFEATURES: u32 = 0x3a;
const SFEATURES: u32 = 0x3b;
const GCHANNELS: u32 = 0x3c;

const SS_PRIV_FLAGS: u32 = 2;
const SS_FEATURES: u32 = 4;
const UDP_V4_FLOW: u32 = 2;
const RXH_L4_PORTS: u32 = 0b11 << 6;
/// The kernel's offloads take this many words, and it refuses any other count.
const FEATURE_WORDS: u32 = 2;

/// From `linux/ethtool_netlink.h`: the ioctl has no field for header split.
const MSG_RINGS_GET: u8 = 15;
const RINGS_HEADER: u16 = 1 | libc::NLA_F_NESTED as u16;
const HEADER_DEV_INDEX: u16 = 1;
const RINGS_TCP_DATA_SPLIT: u16 = 11;
const TCP_DATA_SPLIT_ENABLED: u8 = 2;

/// A name takes 32 bytes.
const NAME_WORDS: usize = 8;
/// Room for any answer: 256 names, where features and private flags are bits of at most 64.
const ANSWER_WORDS: usize = 3 + 256 * NAME_WORDS;

/// Most NICs count their queues as combined; veth and gve count each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
#[cfg_attr(test, serde(default, deny_unknown_fields))]
pub struct Channels {
    pub rx: u32,
    pub tx: u32,
    pub combined: u32,
    pub max_rx: u32,
    pub max_tx: u32,
    pub max_combined: u32,
}

impl Channels {
    pub fn receive_queues(self) -> u32 {
        (self.rx + self.combined).max(1)
    }

    pub fn send_queues(self) -> u32 {
        (self.tx + self.combined).max(1)
    }
}

/// In descriptors.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
pub struct Rings {
    pub rx: u32,
    pub tx: u32,
    pub max_rx: u32,
    pub max_tx: u32,
}

/// Of receive interrupts.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
pub struct Coalescing {
    pub rx_usecs: u32,
    pub adaptive_rx: bool,
}

pub(crate) struct DriverInfo {
    pub driver: String,
    pub bus: String,
}

/// For the interface of this name.
pub(crate) struct Ethtool<'a>(pub &'a str);

impl Ethtool<'_> {
    /// `request` is the start of the command's structure. The answer is all of it, with room for
    /// `extra` words beyond the usual.
    fn ask(&self, request: &[u32], extra: usize) -> Option<Vec<u32>> {
        let mut words = vec![0; ANSWER_WORDS + extra];
        words[..request.len()].copy_from_slice(request);
        let data = words.as_mut_ptr().cast();
        // SAFETY: each command of this file has a structure without pointers, which `words` holds:
        // it is of a fixed size, or a list of names, or as long as the request says.
        unsafe { ioctl(self.0, libc::SIOCETHTOOL, data) }.ok()?;
        Some(words)
    }

    pub fn driver_info(&self) -> Option<DriverInfo> {
        let words = self.ask(&[GDRVINFO], 0)?;
        let mut names = words[1..].chunks(NAME_WORDS).map(name);
        Some(DriverInfo {
            driver: names.next()?,
            // After the versions of the driver and the firmware.
            bus: names.nth(2)?,
        })
    }

    /// `None` without a link, and from drivers that have no speed, such as virtio's.
    pub fn mbit_per_s(&self) -> Option<u32> {
        let words = self.ask(&[GSET], 0)?;
        // Its low and its high half each start a word.
        let speed = words[3] & 0xffff | words[7] << 16;
        (speed != 0 && speed != u32::MAX).then_some(speed)
    }

    pub fn channels(&self) -> Option<Channels> {
        let [_, max_rx, max_tx, _, max_combined, rx, tx, _, combined] =
            *self.ask(&[GCHANNELS], 0)?.first_chunk()?;
        Some(Channels {
            rx,
            tx,
            combined,
            max_rx,
            max_tx,
            max_combined,
        })
    }

    /// A driver that does not say has one.
    pub fn receive_queues(&self) -> u32 {
        self.channels().unwrap_or_default().receive_queues()
    }

    pub fn rings(&self) -> Option<Rings> {
        let [_, max_rx, _, _, max_tx, rx, _, _, tx] = *self.ask(&[GRINGPARAM], 0)?.first_chunk()?;
        (rx > 0 && tx > 0).then_some(Rings {
            rx,
            tx,
            max_rx,
            max_tx,
        })
    }

    pub fn coalescing(&self) -> Option<Coalescing> {
        let words = self.ask(&[GCOALESCE], 0)?;
        Some(Coalescing {
            rx_usecs: words[1],
            adaptive_rx: words[10] != 0,
        })
    }

    pub fn rss_queues(&self) -> Option<Vec<u32>> {
        let size = self.ask(&[GRXFHINDIR, 0], 0)?[1];
        let words = self.ask(&[GRXFHINDIR, size], size as usize)?;
        let table = words[2..].iter().take(words[1] as usize);
        let queues = BTreeSet::from_iter(table.copied());
        (!queues.is_empty()).then(|| queues.into_iter().collect())
    }

    pub fn rss_hashes_udp_ports(&self) -> Option<bool> {
        let words = self.ask(&[GRXFH, UDP_V4_FLOW], 0)?;
        // The fields are a 64-bit number.
        let fields = words[if cfg!(target_endian = "big") { 3 } else { 2 }];
        Some(fields & RXH_L4_PORTS == RXH_L4_PORTS)
    }

    /// By the kernel's names, such as `rx-gro`, but for those that are fixed off.
    pub fn offloads(&self) -> Option<BTreeMap<String, bool>> {
        let names = self.names(SS_FEATURES)?;
        let words = self.ask(&[GFEATURES, names.len().div_ceil(32) as u32], 0)?;
        let known = names.into_iter().enumerate().filter_map(|(bit, name)| {
            // Each block of 32 features is four words, of which two say changeable and active.
            let is_set = |word: usize| words[2 + bit / 32 * 4 + word] >> (bit % 32) & 1 != 0;
            (is_set(0) || is_set(2)).then(|| (name, is_set(2)))
        });
        Some(known.collect())
    }

    /// A request to change no offload makes the kernel turn on again those that the administrator
    /// wants.
    pub fn restore_offloads(&self) {
        self.ask(&[SFEATURES, FEATURE_WORDS], 0);
    }

    pub fn private_flags(&self) -> Option<BTreeMap<String, bool>> {
        let flags = self.ask(&[GPFLAGS], 0)?[1];
        let states = (0..u32::BITS).map(|bit| flags >> bit & 1 != 0);
        Some(self.names(SS_PRIV_FLAGS)?.into_iter().zip(states).collect())
    }

    fn names(&self, set: u32) -> Option<Vec<String>> {
        let words = self.ask(&[GSTRINGS, set], 0)?;
        let names = words[3..].chunks(NAME_WORDS).take(words[2] as usize);
        Some(names.map(name).collect())
    }
}

pub(crate) fn header_split(index: u32) -> Option<bool> {
    let device = netlink::attribute(HEADER_DEV_INDEX, &index.to_ne_bytes());
    let header = netlink::attribute(RINGS_HEADER, &device);
    let rings = netlink::generic(c"ethtool", MSG_RINGS_GET, &header)?;
    Some(netlink::find(&rings, &[RINGS_TCP_DATA_SPLIT])? == [TCP_DATA_SPLIT_ENABLED])
}

fn name(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
    String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&byte| byte != 0))).into_owned()
}
