//! mpitofino's control messages and packets, in any order, on one switch.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_protocol::Time;
use wiresum_protocol::mpitofino::control::{GetChannel, Request, Response, split_message};
use wiresum_protocol::mpitofino::packet::{self, FRAME_LEN, Header, Opcode, WORDS};
use wiresum_protocol::mpitofino::{
    ConnectionId, Egress, Output, Registry, Settings, SharedFabric, WINDOW,
};
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};

use crate::Target;
use crate::input::{Input, counted};
use crate::target::assert_printable;

pub const MPITOFINO: Target = Target {
    name: "mpitofino",
    run,
    seeds,
};

const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const MAX_CHANNELS: usize = 4;

/// Each client sends 1 in its first word and its packet's number in the second, so every sum
/// shows how many were added, and whether they belong together.
#[derive(Default)]
struct Checker {
    /// The size of each channel, by its number in the queue pairs.
    sizes: BTreeMap<u32, i32>,
    has_summed: bool,
}

impl Egress for Checker {
    fn try_send(&mut self, _: u8, _: Vlan, fill: impl FnOnce(&mut [u8])) -> bool {
        let (mut frame, mut sum) = ([0; FRAME_LEN], [0; WORDS]);
        fill(&mut frame);
        let (header, payload) = Header::parse(&frame, Flow::parse(&frame).unwrap().1).unwrap();
        packet::decode(payload, &mut sum);
        let [count, psns, channels, ..] = sum;
        assert_eq!(psns, count * header.psn as i32);
        assert_eq!(self.sizes[&((channels / count) as u32)], count);
        self.has_summed = true;
        true
    }
}

fn run(input: &[u8]) -> bool {
    let settings = Settings {
        engine: "fuzz",
        status_port: 1,
        max_channels: MAX_CHANNELS,
        ring_frames: 8 * WINDOW,
        nic_frames: Some(WINDOW),
    };
    let (mut input, fabric) = (Input(input), SharedFabric::new(1));
    let mut registry = Registry::new(settings, fabric.clone());
    let (mut now, mut checker) = (Time::ZERO, Checker::default());
    while !input.is_empty() {
        let step = input.byte();
        let connection = ConnectionId((step >> 4).into());
        match step % 8 {
            0 => control(&mut registry, now, connection, input.bytes()),
            1 => registry.disconnect(now, connection),
            2 => now += Duration::from_millis(10) * input.byte().into(),
            3 => receive(&fabric, input.bytes()),
            4 => _ = fabric.lock().deliver(&mut checker),
            _ => receive(&fabric, &contribution(&mut input)),
        }
        registry.tick(now);
        for output in registry.take_outputs() {
            if let Output::Send(_, response) = output {
                assert_eq!(
                    Response::parse(&response.to_bytes()[4..]).as_ref(),
                    Ok(&response)
                );
                *checker
                    .sizes
                    .entry(response.fabric_queue_pair >> 8)
                    .or_default() += 1;
            }
        }
        assert!(registry.jobs(now).len() <= MAX_CHANNELS);
    }
    (0..16).for_each(|id| registry.disconnect(now, ConnectionId(id)));
    assert_eq!(registry.channel_count(), 0);
    checker.has_summed
}

fn control(registry: &mut Registry, now: Time, connection: ConnectionId, mut stream: &[u8]) {
    while let Ok(Some(message)) = split_message(&mut stream) {
        if let Ok(response) = Response::parse(message) {
            assert_printable(format!("{}: {}", response.engine, response.refusal));
        }
        let Ok(request) = Request::parse(message) else {
            return;
        };
        assert_eq!(
            Request::parse(&request.to_bytes()[4..]).as_ref(),
            Ok(&request)
        );
        match request {
            Request::GetChannel(request) => registry.get_channel(now, connection, &request, HOST),
            Request::UnrefChannel { tag } => registry.unref_channel(now, connection, tag),
            Request::Unknown => {}
        }
    }
}

fn receive(fabric: &SharedFabric, frame: &[u8]) {
    if let Some((flow, datagram)) = Flow::parse(frame) {
        fabric.lock().receive(0, frame, &flow, datagram);
    }
}

fn contribution(input: &mut Input) -> [u8; FRAME_LEN] {
    let station = Station {
        mac: [2; 6],
        address: SocketAddrV4::new(HOST, 4791),
    };
    let flow = Flow {
        source: station,
        destination: station,
        vlan: Vlan::NONE,
    };
    let [channel, rank, psn] = [(); 3].map(|()| input.byte());
    let header = Header {
        opcode: input.choose(&[Opcode::SendOnly, Opcode::SendFirst]),
        queue_pair: u32::from_be_bytes([0, 0, channel, rank]),
        psn: psn.into(),
    };
    let mut frame = [0; FRAME_LEN];
    header.write(&flow, &[1, psn.into(), channel.into()], &mut frame);
    frame
}

fn seeds() -> Vec<Vec<u8>> {
    let ask = |client_id| {
        let request = Request::GetChannel(GetChannel {
            group: vec![1, 2],
            client_id,
            tag: 1,
            channel_type: 0,
            queue_pair: 17,
            address: HOST,
            mac: [2; 6],
            switch_port: 4,
            extended: client_id == 1,
        });
        [vec![(client_id as u8) << 4], counted(&request.to_bytes())].concat()
    };
    let sum = |channel| vec![5, channel, 0, 0, 0, 5, channel, 1, 0, 0, 4];
    let unref = [
        vec![0x10],
        counted(&Request::UnrefChannel { tag: 1 }.to_bytes()),
    ]
    .concat();
    vec![[ask(1), ask(2), sum(1), unref, ask(2), ask(1), sum(2)].concat()]
}
