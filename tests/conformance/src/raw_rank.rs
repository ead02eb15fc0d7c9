//! A rank that speaks the protocol by hand. It repeats nothing by itself, and hides no reply.

use std::net::{SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};

use wiresum_protocol::client::{Handshake, JoinRequest, Membership, NativeHandshake};
use wiresum_protocol::wire::data::{Flags, Header, Kind};
use wiresum_protocol::wire::{MAX_DATAGRAM, is_control};
use wiresum_protocol::{JobIdentity, JobParams, Nonce, Rank, Seq};

use crate::PAYLOAD;

pub struct RawRank {
    socket: UdpSocket,
    member: Membership,
}

impl RawRank {
    pub const WINDOW: u16 = 4;

    /// From the calling thread's host. It sends no heartbeats, so its timeout is long.
    pub fn join(switch: SocketAddrV4, job: &str, rank: usize, ranks: usize) -> RawRank {
        let request = JoinRequest {
            identity: JobIdentity::named(job),
            rank: Rank(rank as u16),
            offer: JobParams {
                ranks: ranks as u16,
                channels: 1,
                window: RawRank::WINDOW,
                payload: PAYLOAD as u16,
            },
            timeout: Duration::from_secs(300),
            mtu: 1500,
            nonce: Nonce(fastrand::u64(..)),
            key: None,
        };
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.connect(switch).unwrap();
        let wait_at_most = |time| socket.set_read_timeout(Some(time)).unwrap();
        wait_at_most(Duration::from_millis(5));
        let (start, mut buffer) = (Instant::now(), [0; MAX_DATAGRAM]);
        let mut handshake = NativeHandshake::new(start.elapsed(), request);
        let member = loop {
            let mut out = Vec::new();
            if let Some(outcome) = handshake.poll(start.elapsed(), &mut out) {
                break outcome.expect("the rank joins");
            }
            out.iter()
                .for_each(|datagram| assert!(socket.send(datagram).is_ok()));
            if let Ok(len) = socket.recv(&mut buffer) {
                handshake.handle(start.elapsed(), &buffer[..len]);
            }
        };
        assert_eq!(usize::from(member.params.payload), PAYLOAD);
        wait_at_most(Duration::from_secs(20));
        RawRank { socket, member }
    }

    /// Its part of a sum of 32-bit words. With no payload, that is a bare header.
    pub fn send(&self, seq: u64, payload: &[u8], declines: bool) {
        let (job, rank) = (self.member.job, self.member.local_rank);
        let header = Header {
            flags: if declines {
                Flags::DECLINES
            } else {
                Flags::empty()
            },
            ..Header::new(Kind::Contribution, job, rank, Seq(seq), seq)
        };
        self.socket.send(&header.with_payload(payload)).unwrap();
    }

    /// The kind, the `seq` and the payload of the next reply that is not left from the join.
    #[track_caller]
    pub fn receive(&self) -> (Kind, u64, Vec<u8>) {
        let mut buffer = [0; MAX_DATAGRAM];
        loop {
            let len = self.socket.recv(&mut buffer).expect("a reply was lost");
            if !is_control(&buffer[..len]) {
                let (header, payload) = Header::parse(&buffer[..len]).expect("it is intact");
                assert_eq!(header.job, self.member.job);
                return (header.kind, header.seq.0, payload.to_vec());
            }
        }
    }
}
