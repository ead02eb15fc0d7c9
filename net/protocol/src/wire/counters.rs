//! What became of each packet.

use std::ops::{AddAssign, Index, IndexMut};

use super::{MAGIC, VERSION, checksum};

macro_rules! events {
    ($($(#[$doc:meta])* $event:ident => $name:literal,)*) => {
        /// Every data-plane packet counts as one of these, and so does each reply that is lost.
        /// The order is that of `ebpf/bpf/events.h` and of status replies, with the drops last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Event {
            $($(#[$doc])* $event,)*
        }

        impl Event {
            pub const COUNT: usize = [$($name),*].len();
            pub const ALL: [Event; Event::COUNT] = [$(Event::$event),*];

            /// Its name in JSON and metrics. For a drop, that is the reason.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

events! {
    Added => "added",
    Completed => "completed",
    SentAgain => "sent_again",
    ReportedMissing => "reported_missing",
    ReportedMismatch => "reported_mismatch",
    Echoed => "echoed",
    /// A leaf sent its part of a sum upstream.
    Forwarded => "forwarded",
    DroppedMalformed => "malformed",
    /// It failed its checksum.
    DroppedDamaged => "damaged",
    DroppedOversized => "oversized",
    DroppedWrongToken => "wrong_token",
    DroppedWrongRank => "wrong_rank",
    DroppedStale => "stale",
    DroppedEarly => "early",
    DroppedConflict => "conflict",
    /// A join or a status query without proof of the key.
    DroppedWrongKey => "wrong_key",
    /// It is of another version of the wire format.
    DroppedWrongVersion => "wrong_version",
    /// Another CPU kept its slot locked for milliseconds, as a virtual one that is paused does.
    SlotBusy => "slot_busy",
    /// The driver spread it over several buffers, of which XDP reads only the first.
    SplitFrame => "split_frame",
    /// It came on a receive queue that had no AF_XDP socket yet.
    UnservedQueue => "unserved_queue",
    /// The ring of an AF_XDP or packet socket was full.
    RxRingFull => "rx_ring_full",
    /// There was no buffer to receive it into, or to build it in.
    NoBuffer => "no_buffer",
    /// The UDP socket's receive buffer was full.
    SocketFull => "socket_full",
    TxRingFull => "tx_ring_full",
    /// The kernel or the driver refused to send it, for another reason.
    TxError => "tx_error",
    /// The kernel could not carry out an XDP redirect.
    RedirectError => "redirect_error",
    /// These three are a NIC's own, and count all of its traffic.
    NicMissed => "nic_missed",
    NicError => "nic_error",
    NicDropped => "nic_dropped",
}

impl Event {
    /// Why a datagram that cannot be parsed is dropped.
    #[cold]
    pub fn for_unreadable(datagram: &[u8]) -> Event {
        match *datagram {
            _ if checksum::is_damaged(datagram) => Event::DroppedDamaged,
            [MAGIC, version, _, ..] if version != VERSION => Event::DroppedWrongVersion,
            _ => Event::DroppedMalformed,
        }
    }

    pub fn is_drop(self) -> bool {
        self as usize >= Event::DroppedMalformed as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Event::COUNT]);

impl Counters {
    /// The sums that the switch has finished.
    pub fn completed(&self) -> u64 {
        self[Event::Completed]
    }

    /// The packets that it dropped, for any reason.
    pub fn dropped(&self) -> u64 {
        Event::ALL
            .into_iter()
            .filter(|event| event.is_drop())
            .map(|event| self[event])
            .fold(0, u64::saturating_add)
    }
}

impl From<[u64; Event::COUNT]> for Counters {
    fn from(counts: [u64; Event::COUNT]) -> Counters {
        Counters(counts)
    }
}

impl Index<Event> for Counters {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Counters {
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Counters) {
        for (count, more) in self.0.iter_mut().zip(other.0) {
            *count += more;
        }
    }
}
