//! The methods and messages of the protobuf package `switchml_proto` that UDP workers use, and
//! those that our controller adds.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

pub const BARRIER: &str = "/switchml_proto.Sync/Barrier";
pub const BROADCAST: &str = "/switchml_proto.Sync/Broadcast";
pub const UDP_SESSION: &str = "/switchml_proto.Session/UdpSession";
pub const RDMA_SESSION: &str = "/switchml_proto.Session/RdmaSession";
/// Ours. It stands for a whole rendezvous, and has the answer of [`UDP_SESSION`]. The status
/// `RESOURCE_EXHAUSTED` is a timeout while some rank waited for its port, so worth another call.
pub const JOIN: &str = "/wiresum.Controller/Join";
/// Ours. It ends the wait of a rank that an earlier launch has left at an address.
pub const VACATE: &str = "/wiresum.Controller/Vacate";

/// Metadata that our controller adds to its answer to [`UDP_SESSION`]: the engine's name, and the
/// bytes and the number of packets that can wait for it.
pub const ENGINE: &str = "wiresum-engine";
pub const QUEUE_BYTES: &str = "wiresum-queue-bytes";
pub const QUEUE_FRAMES: &str = "wiresum-queue-frames";

/// `prost`'s derive for integer fields, without the four crates that it takes to build.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $type:ty as $encoding:ident = $tag:literal,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Message for $name {
            fn encode_raw(&self, buffer: &mut impl BufMut) {
                $(if self.$field != 0 { encoding::$encoding::encode($tag, &self.$field, buffer) })*
            }

            fn encoded_len(&self) -> usize {
                0 $(+ usize::from(self.$field != 0) * encoding::$encoding::encoded_len($tag, &self.$field))*
            }

            fn merge_field(
                &mut self, tag: u32, wire: WireType, buffer: &mut impl Buf, context: DecodeContext,
            ) -> Result<(), DecodeError> {
                match tag {
                    $($tag => encoding::$encoding::merge(wire, &mut self.$field, buffer, context),)*
                    _ => encoding::skip_field(wire, tag, buffer, context),
                }
            }

            fn clear(&mut self) {
                *self = Self::default();
            }
        }
    )*};
}

messages! {
    BarrierRequest {
        num_workers: u32 as uint32 = 1,
    }
    BroadcastRequest {
        value: u64 as uint64 = 1,
        rank: u32 as uint32 = 2,
        num_workers: u32 as uint32 = 3,
        root: u32 as uint32 = 4,
    }
    BroadcastResponse {
        value: u64 as uint64 = 1,
    }
    UdpSessionRequest {
        session_id: u64 as uint64 = 1,
        rank: u32 as uint32 = 2,
        num_workers: u32 as uint32 = 3,
        mac: u64 as uint64 = 4,
        ipv4: u32 as uint32 = 5,
        /// No controller acts on it: each packet states its own size.
        packet_size: i32 as int32 = 7,
    }
    /// All zeros is how SwitchML's own controller refuses.
    UdpSessionResponse {
        session_id: u64 as uint64 = 1,
        mac: u64 as uint64 = 2,
        ipv4: u32 as uint32 = 3,
    }
    JoinRequest {
        /// A hash of the name.
        job: u64 as uint64 = 1,
        rank: u32 as uint32 = 2,
        num_workers: u32 as uint32 = 3,
        ipv4: u32 as uint32 = 4,
        has_port: u32 as uint32 = 5,
    }
    VacateRequest {
        ipv4: u32 as uint32 = 1,
        /// The caller has found the port taken, and waits for it.
        is_waiting: u32 as uint32 = 2,
    }
    VacateResponse {
        /// A rank at that address has failed or is about to, and may still hold its port.
        is_exiting: u32 as uint32 = 1,
    }
}

/// A MAC address as the number that its usual spelling shows.
pub fn mac_number([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}
