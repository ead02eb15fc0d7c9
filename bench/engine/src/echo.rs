//! The native format with a forwarder in the switch's place: there is nothing to join, and a
//! contribution that comes back stands for its sum.

use std::time::Duration;

use wiresum_protocol::client::format::{Packet, Reply, Segmentation, Stall, Verdict};
use wiresum_protocol::client::{
    CallId, Failure, Handshake, JoinRequest, Membership, Native, Outbox, Trigger, WireFormat,
};
use wiresum_protocol::encoding::Call;
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobKey, Rank, Seq, Time};

pub(crate) struct EchoHandshake(Membership);

impl Handshake for EchoHandshake {
    type Format = Echo;

    fn new(_: Time, request: JoinRequest) -> EchoHandshake {
        EchoHandshake(Membership::without_lease(&request, Duration::ZERO))
    }

    fn handle(&mut self, _: Time, _: &[u8]) {}

    fn poll(&mut self, _: Time, _: &mut impl Outbox) -> Option<Result<Membership, Failure>> {
        Some(Ok(self.0.clone()))
    }

    fn deadline(&self) -> Time {
        Time::ZERO
    }

    fn diagnose(&self, _: Time) -> Failure {
        Failure::NeverStarted(Duration::ZERO)
    }
}

pub(crate) struct Echo(Native, JobKey);

impl WireFormat for Echo {
    type Header = Header;
    const HAS_HEARTBEATS: bool = false;

    fn new(membership: &Membership) -> Echo {
        Echo(Native::new(membership), membership.job)
    }

    fn segment(&mut self, len: usize, align: usize) -> Segmentation {
        self.0.segment(len, align)
    }

    #[inline]
    fn send(&self, packet: &Packet, out: &mut impl Outbox, fill: impl FnOnce(&mut [u8])) {
        self.0.send(packet, out, fill);
    }

    #[inline]
    fn parse<'a>(&self, _: Seq, datagram: &'a [u8]) -> Option<Reply<'a, Header>> {
        let (header, payload) = Header::parse(datagram)?;
        (header.kind == Kind::Contribution && header.job == self.1).then_some(Reply::Sum {
            seq: header.seq,
            trigger: Trigger::OurPacket,
            may_answer_repeat: true,
            header,
            payload,
        })
    }

    #[inline]
    fn verify(&self, packet: &Packet, header: &Header, payload: &[u8]) -> Verdict {
        self.0.verify(packet, header, payload)
    }

    fn mismatch(rank: Rank, id: CallId, call: Call) -> Failure {
        Native::mismatch(rank, id, call)
    }

    fn timeout(stall: Stall, timeout: Duration) -> Option<Failure> {
        Native::timeout(stall, timeout)
    }
}
