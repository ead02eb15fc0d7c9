//! The methods and messages of the protobuf package `switchml_proto` that UDP workers use.

use prost::Message;

pub const BARRIER: &str = "/switchml_proto.Sync/Barrier";
pub const BROADCAST: &str = "/switchml_proto.Sync/Broadcast";
pub const UDP_SESSION: &str = "/switchml_proto.Session/UdpSession";
pub const RDMA_SESSION: &str = "/switchml_proto.Session/RdmaSession";

/// Metadata that our controller adds to its answer to [`UDP_SESSION`]: the engine's name, and the
/// bytes and the number of packets that can wait for it.
pub const ENGINE: &str = "wiresum-engine";
pub const QUEUE_BYTES: &str = "wiresum-queue-bytes";
pub const QUEUE_FRAMES: &str = "wiresum-queue-frames";

#[derive(Message)]
pub struct BarrierRequest {
    #[prost(uint32, tag = "1")]
    pub num_workers: u32,
}

#[derive(Message)]
pub struct BroadcastRequest {
    #[prost(uint64, tag = "1")]
    pub value: u64,
    #[prost(uint32, tag = "2")]
    pub rank: u32,
    #[prost(uint32, tag = "3")]
    pub num_workers: u32,
    #[prost(uint32, tag = "4")]
    pub root: u32,
}

#[derive(Message)]
pub struct BroadcastResponse {
    #[prost(uint64, tag = "1")]
    pub value: u64,
}

#[derive(Message)]
pub struct UdpSessionRequest {
    #[prost(uint64, tag = "1")]
    pub session_id: u64,
    #[prost(uint32, tag = "2")]
    pub rank: u32,
    #[prost(uint32, tag = "3")]
    pub num_workers: u32,
    #[prost(uint64, tag = "4")]
    pub mac: u64,
    #[prost(uint32, tag = "5")]
    pub ipv4: u32,
    /// No controller acts on it: each packet states its own size.
    #[prost(int32, tag = "7")]
    pub packet_size: i32,
}

/// All zeros is how SwitchML's own controller refuses.
#[derive(Message)]
pub struct UdpSessionResponse {
    #[prost(uint64, tag = "1")]
    pub session_id: u64,
    #[prost(uint64, tag = "2")]
    pub mac: u64,
    #[prost(uint32, tag = "3")]
    pub ipv4: u32,
}

/// A MAC address as the number that its usual spelling shows.
pub fn mac_number([a, b, c, d, e, f]: [u8; 6]) -> u64 {
    u64::from_be_bytes([0, 0, a, b, c, d, e, f])
}
