//! A network whose every fault the fuzzer chooses. Real ranks and switches make the traffic, so
//! cookies, tokens and hashes are right until it changes them.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_protocol::switch::TICK;
use wiresum_protocol::wire::checksum;
use wiresum_protocol::{Peer, Time};

use super::seal::resealed;
use crate::input::Input;

pub type Sent = Vec<(Peer, Vec<u8>)>;

/// Deliveries and ticks that one input may ask for.
const MOST_TURNS: usize = 600;
/// From this choice of fault on, a changed packet keeps its old checksum.
pub const UNSEALED: u8 = 9 * 21;

/// A rank, a switch, or someone who reads a status.
pub trait Node {
    fn handle(&mut self, now: Time, from: Peer, datagram: &[u8], out: &mut Sent);

    /// Called after each datagram, and at each tick.
    fn poll(&mut self, _now: Time, _out: &mut Sent) {}

    /// A rank's result of [`first_call`], once it has finished all its calls.
    fn result(&self) -> Option<&[u8]> {
        None
    }
}

/// The address of the node with this number.
pub fn peer(node: u8) -> Peer {
    let remote = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, node), 4000);
    Peer::new(remote, Ipv4Addr::new(192, 0, 2, 254))
}

#[derive(Clone)]
struct Packet {
    from: u8,
    to: u8,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Network {
    pub now: Time,
    pub nodes: Vec<Box<dyn Node>>,
    /// Whether its packets carry our checksum. Most that are changed then get a right one.
    pub has_checksums: bool,
    /// Whether any packet was changed or made up so that no checksum shows it, after which sums
    /// may be wrong.
    pub is_forged: bool,
    /// All that the nodes have sent.
    pub traffic: Vec<Vec<u8>>,
    queue: VecDeque<Packet>,
}

impl Network {
    /// Each step of `input` lets some packets pass, and then does something to the next.
    pub fn obey(&mut self, mut input: Input) {
        let mut turns = 0;
        while !input.is_empty() && turns < MOST_TURNS {
            let passing = usize::from(input.byte() % 32);
            (0..passing).for_each(|_| self.turn());
            turns += passing + 1 + self.tamper(&mut input);
        }
    }

    /// Returns the ticks that it took.
    fn tamper(&mut self, input: &mut Input) -> usize {
        let Some(mut packet) = self.queue.pop_front() else {
            self.tick();
            return 1;
        };
        let (choice, number, mut ticks) = (input.byte(), input.byte(), 0);
        let action = choice % 9;
        let (at, length) = (usize::from(number), packet.bytes.len());
        match action {
            0 => return 0,
            1 => self.queue.push_back(packet.clone()),
            2 => {
                self.queue.insert(at.min(self.queue.len()), packet);
                return 0;
            }
            3 => ticks = at % 64,
            4 => packet.bytes.resize(at, 0),
            5 => packet.from = number % 8,
            6 => packet.to = number % 8,
            7 if at < length => packet.bytes[at] ^= input.byte(),
            _ => {
                let patch = input.bytes();
                packet.bytes.resize(length.max(at + patch.len()), 0);
                packet.bytes[at..][..patch.len()].copy_from_slice(patch);
            }
        }
        if self.has_checksums && matches!(action, 4 | 7 | 8) && choice < UNSEALED {
            packet.bytes = resealed(&packet.bytes);
        }
        let passes = !self.has_checksums || checksum::is_intact(&packet.bytes);
        self.is_forged |= action > 3 && passes;
        self.queue.push_front(packet);
        (0..ticks).for_each(|_| self.tick());
        self.turn();
        ticks
    }

    /// Runs without faults until `ranks` nodes have a result, or for so many turns.
    pub fn settle(&mut self, ranks: usize, turns: usize) -> Vec<Vec<u8>> {
        for _ in 0..turns {
            if self.results().count() == ranks {
                break;
            }
            self.turn();
        }
        self.results().map(<[u8]>::to_vec).collect()
    }

    fn results(&self) -> impl Iterator<Item = &[u8]> {
        self.nodes.iter().filter_map(|state| state.result())
    }

    /// Delivers a packet, or lets time pass if there is none.
    pub fn turn(&mut self) {
        let Some(Packet { from, to, bytes }) = self.queue.pop_front() else {
            return self.tick();
        };
        self.run(to, |state, now, out| {
            state.handle(now, peer(from), &bytes, out);
        });
    }

    fn tick(&mut self) {
        self.now += TICK;
        (0..self.nodes.len() as u8).for_each(|node| self.run(node, |_, _, _| {}));
    }

    fn run(&mut self, node: u8, work: impl FnOnce(&mut dyn Node, Time, &mut Sent)) {
        let Some(state) = self.nodes.get_mut(usize::from(node)) else {
            return;
        };
        let mut out = Sent::new();
        work(&mut **state, self.now, &mut out);
        state.poll(self.now, &mut out);
        for (to, bytes) in out {
            self.traffic.push(bytes.clone());
            let (from, to) = (node, to.remote.ip().octets()[3]);
            self.queue.push_back(Packet { from, to, bytes });
        }
    }

    /// Loses all packets, and all nodes but the first.
    pub fn keep_only_root(&mut self) {
        self.nodes.truncate(1);
        self.queue.clear();
    }
}

/// A sum of several packets, with a rank's data for it.
pub fn first_call(rank: u8) -> (Call, Vec<u8>) {
    call(Collective::AllReduce(Op::Sum), Type::I32, 100, 1 + rank)
}

/// Its result.
pub fn first_sum(ranks: u8) -> Vec<u8> {
    vec![(1..=ranks).sum(); 400]
}

/// A call of each encoding, and of each pattern of bare headers.
pub const SECOND_CALLS: [(Collective, Type); 14] = [
    (Collective::BlockSum, Type::F32),
    (Collective::BlockSum, Type::F64),
    (Collective::AllReduce(Op::Sum), Type::I64),
    (Collective::AllReduce(Op::Sum), Type::U8),
    (Collective::AllReduce(Op::Max), Type::F32),
    (Collective::Broadcast { root: 0 }, Type::U16),
    (Collective::AllReduce(Op::Sum), Type::F64),
    (Collective::AllReduce(Op::Product), Type::F16),
    (Collective::AllReduce(Op::LogicalXor), Type::I16),
    (
        Collective::Reduce {
            op: Op::Sum,
            root: 0,
        },
        Type::BF16,
    ),
    (
        Collective::Reduce {
            op: Op::Min,
            root: 0,
        },
        Type::I8,
    ),
    (Collective::ReduceScatter(Op::Sum), Type::F32),
    (Collective::ReduceScatter(Op::BitAnd), Type::U64),
    (Collective::AllGather, Type::U32),
];

pub fn second_call(choice: u8, rank: u8) -> (Call, Vec<u8>) {
    let (collective, element) = Input(&[choice]).choose(&SECOND_CALLS);
    // It can be scattered over one, two or three ranks.
    call(collective, element, 72, 0x3e + rank)
}

fn call(collective: Collective, element: Type, len: usize, byte: u8) -> (Call, Vec<u8>) {
    let call = Call {
        collective,
        element,
        len,
    };
    (call, vec![byte; len * element.width()])
}
