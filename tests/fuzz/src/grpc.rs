//! Calls to SwitchML's controller, and what they feed: its rendezvous, the switch's list of workers, and the
//! slots of a session. HTTP/2 is the `h2` crate's, and gRPC's framing is `tonic`'s.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use prost::Message;
use tonic::Status;
use wiresum_dataplane::switchml::{Call, Rendezvous, parse_timeout};
use wiresum_netio::grpc::client::CallError;
use wiresum_netio::grpc::messages::{BarrierRequest, BroadcastRequest, UdpSessionRequest};
use wiresum_protocol::switch::{Aggregator, ControlPlane, Enrolment, Policy, TICK};
use wiresum_protocol::switchml::packet::{Header, Size};
use wiresum_protocol::{Peer, Protocol, Time};

use crate::input::{Input, counted};
use crate::packets::LIMITS;
use crate::{Target, assert_printable};

pub const TARGET: Target = Target {
    name: "grpc",
    run,
    seeds,
};

#[derive(Clone, Copy)]
enum Step {
    Barrier,
    Broadcast,
    Enrol,
    Packet,
    Timeout,
    Trailers,
    HangUp,
}

const STEPS: [Step; 7] = {
    use Step::*;
    [Barrier, Broadcast, Enrol, Packet, Timeout, Trailers, HangUp]
};

/// Each session takes 17 MB of slots, and time to match.
const MOST_STEPS: usize = 80;

type Waiting<'a> = Pin<Box<dyn Future<Output = Result<(), Status>> + 'a>>;

fn run(input: &[u8]) -> bool {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let _timers = runtime.enter();
    let (rendezvous, mut switch) = (&Rendezvous::default(), Switch::new());
    let (mut input, mut waiting, mut is_good) = (Input(input), Vec::<Waiting>::new(), true);
    for _ in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        let (step, bytes) = (input.choose(&STEPS), input.bytes());
        let call = Call {
            timeout: Duration::from_secs(3600),
            connection: Arc::default(),
        };
        match step {
            Step::Barrier => waiting.push(Box::pin(async move {
                rendezvous.barrier(decode(bytes)?, &call).await
            })),
            Step::Broadcast => waiting.push(Box::pin(async move {
                let request = decode(bytes)?;
                rendezvous.broadcast(request, &call).await.map(drop)
            })),
            Step::Enrol => is_good &= switch.enrol(bytes),
            Step::Packet => switch.send(bytes),
            Step::Timeout => is_good &= parse_timeout(&String::from_utf8_lossy(bytes)).is_some(),
            Step::Trailers => read_trailers(bytes),
            Step::HangUp => drop(waiting.pop()),
        }
        // A call may release those before it, which the second round then sees.
        for _ in 0..2 {
            let context = &mut Context::from_waker(Waker::noop());
            waiting.retain_mut(|call| match call.as_mut().poll(context) {
                Poll::Ready(outcome) => {
                    is_good &= outcome.map_err(|it| assert_printable(it.message())).is_ok();
                    false
                }
                Poll::Pending => true,
            });
        }
    }
    is_good && waiting.is_empty()
}

/// A failure that a server reports can be shown, and passed on unchanged.
fn read_trailers(bytes: &[u8]) {
    let (mut input, mut headers) = (Input(bytes), HeaderMap::new());
    for name in ["grpc-status", "grpc-message"] {
        if let Ok(value) = HeaderValue::from_bytes(input.until(b'\n')) {
            headers.insert(name, value);
        }
    }
    if let Some(status) = Status::from_header_map(&headers) {
        let error = CallError::from(status.clone());
        assert!(!error.message.contains(char::is_control));
        status.add_header(&mut headers).unwrap();
        let passed_on = Status::from_header_map(&headers).unwrap();
        assert_eq!((passed_on.code(), passed_on.into()), (status.code(), error));
    }
}

fn encode(message: &impl Message) -> Vec<u8> {
    let bytes = message.encode_to_vec();
    assert_eq!(bytes.len(), message.encoded_len());
    bytes
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Status> {
    M::decode(bytes).map_err(|error| Status::invalid_argument(error.to_string()))
}

struct Switch {
    now: Time,
    control: ControlPlane,
    aggregator: Aggregator,
    enrolled: Vec<Ipv4Addr>,
}

impl Switch {
    fn new() -> Switch {
        Switch {
            now: Time::ZERO,
            control: ControlPlane::switchml(Time::ZERO, Policy::new([1; 16])),
            aggregator: Aggregator::with_protocol(Protocol::SwitchMl, LIMITS),
            enrolled: Vec::new(),
        }
    }

    fn enrol(&mut self, body: &[u8]) -> bool {
        let Ok(request) = decode::<UdpSessionRequest>(body) else {
            return false;
        };
        let written = encode(&request);
        assert_eq!(
            encode(&decode::<UdpSessionRequest>(&written).unwrap()),
            written
        );
        let worker = Enrolment {
            session: request.session_id,
            rank: request.rank,
            ranks: request.num_workers,
            address: request.ipv4.into(),
        };
        self.now += TICK;
        let aggregator = &mut self.aggregator;
        self.control.tick(self.now, aggregator, &mut Vec::new());
        let outcome = self.control.enrol(self.now, &worker, aggregator);
        self.enrolled
            .extend(outcome.is_ok().then_some(worker.address));
        outcome.map_err(assert_printable).is_ok()
    }

    /// The last byte of the sender's address, then the start of a packet. Only workers hear back.
    fn send(&mut self, bytes: &[u8]) {
        let mut input = Input(bytes);
        let from = SocketAddrV4::new(worker_address(input.byte()), 4000);
        let (mut packet, mut replies) = (input.0.to_vec(), Vec::new());
        packet.resize(10 + Size::Small.bytes(), 1);
        let peer = Peer::new(from, Ipv4Addr::UNSPECIFIED);
        self.aggregator.handle(peer, &packet, &mut replies);
        for (to, reply) in replies {
            assert!(self.enrolled.contains(to.remote.ip()));
            assert!(Header::parse(&reply).is_some());
        }
    }
}

fn worker_address(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, last)
}

fn seeds() -> Vec<Vec<u8>> {
    let step = |step: Step, bytes: &[u8]| [vec![step as u8], counted(bytes)].concat();
    let of_both = |one: &dyn Fn(u8) -> Vec<u8>| [one(0), one(1)].concat();
    let barrier = encode(&BarrierRequest { num_workers: 2 });
    let broadcast = |rank: u8| {
        let request = BroadcastRequest {
            value: 7,
            rank: rank.into(),
            num_workers: 2,
            root: 1,
        };
        step(Step::Broadcast, &encode(&request))
    };
    let enrol = |rank: u8| {
        let request = UdpSessionRequest {
            session_id: 7,
            rank: rank.into(),
            num_workers: 2,
            ipv4: worker_address(rank).to_bits(),
            ..UdpSessionRequest::default()
        };
        step(Step::Enrol, &encode(&request))
    };
    let packet = |rank| step(Step::Packet, &[rank, 0x11, 0, 1, 2, 3, 4, 0, 5, 0, 0]);
    vec![
        of_both(&broadcast),
        of_both(&|_| step(Step::Barrier, &barrier)),
        [of_both(&enrol), of_both(&packet)].concat(),
        step(Step::Timeout, b"30000m"),
        step(Step::Trailers, b"3\nno%20such%0Arank"),
    ]
}
