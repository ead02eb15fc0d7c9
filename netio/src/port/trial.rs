//! Finding out whether a batch reaches the switch as separate datagrams.
//!
//! The trial is a batch of two probes. Every switch echoes a probe whole, so it echoes either each
//! of them, or one probe that has the other in its payload. Neither counts as an error there.

use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::wire::data::{HEADER_LEN, Header, Kind};
use wiresum_protocol::{JobKey, Rank, Seq};

pub(super) const PROBE_LEN: usize = HEADER_LEN + PAYLOAD_UNIT;

/// The probes that find the MTU have `seq` 0.
fn header(kind: Kind) -> Header {
    Header {
        kind,
        job: JobKey::default(),
        rank: Rank(0),
        seq: Seq(1),
        detail: 0,
    }
}

pub(super) fn batch() -> Vec<u8> {
    let probe = header(Kind::Probe).with_payload(&[0; PAYLOAD_UNIT]);
    probe.repeat(2)
}

/// Whether the batch was cut, if `datagram` tells.
pub(super) fn verdict(datagram: &[u8]) -> Option<bool> {
    let (echo, _) = Header::parse(datagram)?;
    (echo == header(Kind::Echo)).then_some(datagram.len() == PROBE_LEN)
}
