//! The user-space path, fed from memory.

use std::time::Duration;

use wiresum_netio::FrameSender;
use wiresum_protocol::switch::{Dataplane, JobSpec, Limits, Peer, Replies, Tables};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station};
use wiresum_protocol::{JobKey, MAX_WINDOW, Shape};

use super::feed::{self, Feed, SWITCH, Sink};
use super::{Error, PAYLOAD, RANKS};

impl Replies for Sink {
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        let destination = Station {
            mac: [2; 6],
            address: to.remote,
        };
        let (source, len) = (SWITCH, head.len() + payload.len());
        self.send_with(0, HEADERS_LEN + len, |frame| {
            let (headers, datagram) = frame.split_at_mut(HEADERS_LEN);
            headers.copy_from_slice(
                &Flow {
                    source,
                    destination,
                }
                .headers(len),
            );
            datagram[..head.len()].copy_from_slice(head);
            datagram[head.len()..].copy_from_slice(payload);
        });
    }
}

pub(super) fn ns_per_packet(span: Duration) -> Result<f64, Error> {
    let peer = |flow: Flow| Peer {
        remote: flow.source.address,
        local: *flow.destination.address.ip(),
    };
    let mut tables = Tables::new(Limits {
        engine: "memory",
        max_payload: PAYLOAD as u16,
        queue_bytes: usize::MAX,
    });
    let job = JobSpec {
        key: JobKey::default(),
        shape: Shape {
            ranks: RANKS as u16,
            window: MAX_WINDOW,
            payload: PAYLOAD as u16,
        },
        peers: feed::flows().map(peer).to_vec(),
    };
    tables.install(&job).map_err(Error::Setup)?;
    let (mut sink, mut feed) = (Sink::new(), Feed::new(job.key));
    while feed.elapsed() < span {
        feed.burst(|frame| {
            if let Some((flow, datagram)) = Flow::parse(frame) {
                tables.handle(peer(flow), datagram, &mut sink);
            }
        });
    }
    let ns = feed.elapsed().as_nanos() as f64 / feed.packets() as f64;
    sink.check(&feed).map(|()| ns)
}
