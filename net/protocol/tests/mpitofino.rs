//! mpitofino's formats, against bytes that its programs and soft RoCE sent, and the switch's rule.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_protocol::mpitofino::control::{
    GetChannel, MAX_MESSAGE, Malformed, Request, Response, split_message,
};
use wiresum_protocol::mpitofino::packet::{self, FRAME_LEN, Header, LOW_24, Opcode, WORDS};
use wiresum_protocol::mpitofino::{
    Beacon, ChannelEnd, ConnectionId, Egress, Output, Refusal, Registry, Settings, SharedFabric,
    Violation, WINDOW,
};
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};
use wiresum_protocol::{Rank, Time};

const FABRIC: Ipv4Addr = Ipv4Addr::new(10, 10, 0, 1);

/// From mpitofino's node daemon, for the first of two clients, and the answer that it took.
const GET_CHANNEL: &str = "00000019 0a17 0a020102 1001 1801 2811 308a948058 38fed4fac7abc01d";
const RESPONSE: &str = "0000000e 0801 1001 188a948008 2080c4df04";
/// What lies around the words 0x100000 and up: Ethernet, IPv4, UDP and the transport header, and
/// the ICRC. Soft RoCE sent the first for that client, and the ICRC of the second is zlib's.
const CONTRIBUTION: [&str; 2] = [
    "0e4a070b24a3 7eaafeb80276 0800 4500012cb5ff400040116fa2 0a0a000b 0a0a0001 \
     c2b912b701180000 2000ffff0097e20000000000",
    "35ca4d10",
];
const RESULT: [&str; 2] = [
    "7eaafeb80276 0e4a070b24a3 0800 4500012c00004000401125a2 0a0a0001 0a0a000b \
     12b712b701180000 2040ffff0000001100000000",
    "06be7d9e",
];

fn frame([headers, icrc]: [&str; 2]) -> Vec<u8> {
    let words = (0x10_0000..0x10_0040).flat_map(i32::to_be_bytes);
    [hex(headers), words.collect(), hex(icrc)].concat()
}

fn hex(text: &str) -> Vec<u8> {
    let digits = Vec::from_iter(text.chars().filter_map(|it| it.to_digit(16)));
    digits
        .chunks(2)
        .map(|it| (it[0] << 4 | it[1]) as u8)
        .collect()
}

fn parse(frame: &[u8]) -> Result<(Header, [i32; WORDS]), Event> {
    let (_, datagram) = Flow::parse(frame).ok_or(Event::DroppedMalformed)?;
    let ((header, payload), mut words) = (Header::parse(frame, datagram)?, [0; WORDS]);
    packet::decode(payload, &mut words);
    Ok((header, words))
}

#[test]
fn a_beacon_has_a_port_and_an_address() {
    let beacon = Beacon {
        switch_port: 388,
        controller: Ipv4Addr::new(172, 18, 0, 11),
    };
    assert_eq!(beacon.to_bytes()[..], hex("0184 ac12000b"));
    assert_eq!(Beacon::parse(&hex("0184 ac12000b")), Some(beacon));
    assert_eq!(Beacon::parse(&hex("0184 ac12000b 00")), None);
}

#[test]
fn a_message_is_taken_only_whole_and_within_the_limit() {
    let stream = hex("00000004 12020801 000000");
    assert!((0..8).all(|len| split_message(&mut &stream[..len]) == Ok(None)));
    let mut rest = &stream[..];
    assert_eq!(split_message(&mut rest), Ok(Some(&stream[4..8])));
    assert_eq!(rest, [0; 3]);
    let length = (MAX_MESSAGE as u32 + 1).to_be_bytes();
    assert_eq!(
        split_message(&mut &length[..]),
        Err(Malformed::TooLong(MAX_MESSAGE + 1))
    );
    assert_eq!(Request::parse(&hex("1205 08")), Err(Malformed::Protobuf));
    assert_eq!(Request::parse(&hex("1a02 0801")), Ok(Request::Unknown));
}

#[test]
fn only_what_a_router_may_change_can_change_in_a_packet() {
    // The MAC addresses, ToS, TTL, both checksums, and the congestion marks.
    let variant = |at| matches!(at, 0..12 | 15 | 22 | 24 | 25 | 40 | 41 | 46);
    let frame = frame(CONTRIBUTION);
    for (at, bit) in (0..frame.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let mut frame = frame.clone();
        frame[at] ^= 1 << bit;
        assert_eq!(parse(&frame).is_ok(), variant(at), "byte {at}, bit {bit}");
    }
    assert!((0..frame.len()).all(|len| parse(&frame[..len]).is_err()));
}

/// A switch, with a daemon on each of the hosts 10.10.0.11 and up, which are on ports 1 and up.
struct Switch {
    registry: Registry,
    fabric: SharedFabric,
    now: Time,
    next_queue_pair: u32,
}

#[derive(Clone, Copy, Debug)]
struct Client {
    host: u8,
    queue_pair: u32,
    fabric_queue_pair: u32,
}

/// Each port takes as many frames as it has room for.
struct Ports {
    room: [usize; 8],
    sent: Vec<(u8, Vec<u8>)>,
}

impl Egress for Ports {
    fn try_send(&mut self, port: u8, _: Vlan, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(left) = self.room[usize::from(port)].checked_sub(1) else {
            return false;
        };
        self.room[usize::from(port)] = left;
        let mut frame = vec![0xee; FRAME_LEN];
        fill(&mut frame);
        self.sent.push((port, frame));
        true
    }
}

fn request(host: u8, client_id: u64, group: &[u64]) -> GetChannel {
    GetChannel {
        group: group.to_vec(),
        client_id,
        tag: 1,
        channel_type: 0,
        queue_pair: 17,
        address: Ipv4Addr::new(10, 10, 0, 10 + host),
        mac: [2, 0, 0, 0, 0, host],
        switch_port: 0,
        extended: false,
    }
}

impl Switch {
    fn new() -> Switch {
        Switch::with(u16::MAX, 256, 5 * WINDOW)
    }

    fn with(first_id: u16, max_channels: usize, ring_frames: usize) -> Switch {
        let fabric = SharedFabric::new(first_id);
        let settings = Settings {
            engine: "test",
            status_port: 9471,
            max_channels,
            ring_frames,
            nic_frames: Some(512),
        };
        Switch {
            registry: Registry::new(settings, fabric.clone()),
            fabric,
            now: Time::ZERO,
            next_queue_pair: 0x1_0000,
        }
    }

    fn submit(&mut self, request: &GetChannel) -> Vec<Output> {
        let connection = ConnectionId(u64::from(request.address.octets()[3]).wrapping_sub(10));
        self.registry
            .get_channel(self.now, connection, request, FABRIC);
        self.registry.take_outputs()
    }

    fn ask(&mut self, host: u8, client_id: u64, group: &[u64]) -> Vec<Output> {
        self.submit(&request(host, client_id, group))
    }

    fn unref(&mut self, host: u8, tag: u64) {
        self.registry
            .unref_channel(self.now, ConnectionId(host.into()), tag);
    }

    fn after(&mut self, time: Duration) -> Vec<Output> {
        self.now += time;
        self.registry.tick(self.now);
        self.registry.take_outputs()
    }

    /// Clients 1 and up ask from `hosts`, the last first. None may be answered before all have.
    fn launch(&mut self, tag: u64, hosts: &[u8]) -> Vec<Client> {
        let group = Vec::from_iter(1..=hosts.len() as u64);
        let (first, mut answers) = (self.next_queue_pair, Vec::new());
        self.next_queue_pair += 100;
        for (&id, &host) in group.iter().zip(hosts).rev() {
            assert_eq!(answers, []);
            let mut request = request(host, id, &group);
            (request.tag, request.queue_pair) = (tag, first + id as u32);
            answers = self.submit(&request);
            answers.retain(|it| matches!(it, Output::Send(..)));
        }
        assert_eq!(answers.len(), hosts.len());
        let client = |(answer, &host): (Output, &u8)| match answer {
            Output::Send(ConnectionId(to), it) if to == host.into() && it.tag == tag => Client {
                host,
                queue_pair: first + it.client_id as u32,
                fabric_queue_pair: it.fabric_queue_pair,
            },
            other => panic!("{other:?}"),
        };
        answers.into_iter().zip(hosts).map(client).collect()
    }

    fn receive(&self, port: u8, frame: &[u8]) -> Event {
        let (flow, datagram) = Flow::parse(frame).unwrap();
        self.fabric.lock().receive(port, frame, &flow, datagram)
    }

    fn send_as(&self, opcode: Opcode, client: Client, psn: u32, word: i32) -> Event {
        let station = |last| Station {
            mac: [2, 0, 0, 0, 0, last],
            address: SocketAddrV4::new(Ipv4Addr::new(10, 10, 0, last), 4791),
        };
        let flow = Flow {
            source: station(10 + client.host),
            destination: station(1),
            vlan: Vlan::NONE,
        };
        let (queue_pair, mut frame) = (client.fabric_queue_pair, [0; FRAME_LEN]);
        Header {
            opcode,
            queue_pair,
            psn,
        }
        .write(&flow, &[word; WORDS], &mut frame);
        self.receive(client.host, &frame)
    }

    fn send(&self, client: Client, psn: u32, word: i32) -> Event {
        self.send_as(Opcode::SendOnly, client, psn, word)
    }

    /// Returns the port, the queue pair, the sequence number and the word of each result.
    fn deliver(&self, room: [usize; 8]) -> Vec<(u8, u32, u32, i32)> {
        let sent = Vec::new();
        let mut ports = Ports { room, sent };
        self.fabric.lock().deliver(&mut ports);
        let read = |(port, frame): (u8, Vec<u8>)| {
            let (header, words) = parse(&frame).unwrap();
            assert_eq!(words, [words[0]; WORDS]);
            (port, header.queue_pair, header.psn, words[0])
        };
        ports.sent.into_iter().map(read).collect()
    }

    fn assert_sums(&self, clients: &[Client], psn: u32) {
        for &client in clients {
            self.send(client, psn, i32::MAX);
        }
        let sum = i32::MAX.wrapping_mul(clients.len() as i32);
        let expected = clients.iter().map(|it| (it.host, it.queue_pair, psn, sum));
        assert_eq!(self.deliver([usize::MAX; 8]), Vec::from_iter(expected));
    }

    fn assert_stopped(&mut self, rank: u16, violation: Violation) {
        let client_id = u64::from(rank) + 1;
        let cause = ChannelEnd::Stopped {
            rank,
            client_id,
            violation,
        };
        assert_eq!(self.after(Time::ZERO), [Output::Ended { tag: 1, cause }]);
    }
}

#[test]
fn the_daemons_request_is_read_and_answered_byte_for_byte() {
    let Ok(Request::GetChannel(asked)) = Request::parse(&hex(GET_CHANNEL)[4..]) else {
        panic!("it asks for a channel");
    };
    let mac = [0x7e, 0xaa, 0xfe, 0xb8, 0x02, 0x76];
    assert_eq!(
        asked,
        GetChannel {
            mac,
            ..request(1, 1, &[1, 2])
        }
    );
    assert_eq!(
        Request::GetChannel(asked.clone()).to_bytes(),
        hex(GET_CHANNEL)
    );
    let mut switch = Switch::with(0x97e2, 1, 3 * WINDOW);
    switch.submit(&asked);
    let Output::Send(_, response) = switch.ask(2, 2, &[1, 2]).remove(0) else {
        panic!("it is answered");
    };
    assert_eq!(response.to_bytes(), hex(RESPONSE));
    assert_eq!(
        Request::parse(&hex("1202 0801")),
        Ok(Request::UnrefChannel { tag: 1 })
    );
}

#[test]
fn soft_roces_packet_comes_back_with_new_addresses_queue_pair_and_icrc() {
    let mut switch = Switch::with(0x97e2, 1, 2 * WINDOW);
    switch.ask(1, 1, &[1]);
    assert_eq!(switch.receive(3, &frame(CONTRIBUTION)), Event::Completed);
    let (room, sent) = ([1; 8], Vec::new());
    let mut ports = Ports { room, sent };
    assert!(switch.fabric.lock().deliver(&mut ports));
    assert_eq!(ports.sent, [(3, frame(RESULT))]);
}

#[test]
fn channels_and_the_clients_of_one_host_are_kept_apart() {
    let mut switch = Switch::with(u16::MAX, 256, 6 * WINDOW);
    let (first, second) = (switch.launch(1, &[1, 1, 2]), switch.launch(2, &[2, 1]));
    assert!(second.iter().all(|it| it.fabric_queue_pair >= 2));
    for psn in 0..3 * WINDOW as u32 {
        switch.assert_sums(&first, psn);
        switch.assert_sums(&second, psn);
    }
}

#[test]
fn duplicates_and_strangers_are_not_added() {
    let mut switch = Switch::new();
    let clients = switch.launch(1, &[1, 2]);
    let (client, queue_pair) = (clients[0], clients[0].fabric_queue_pair);
    (0..600).for_each(|psn| switch.assert_sums(&clients, psn));
    let to = |fabric_queue_pair| Client {
        fabric_queue_pair,
        ..client
    };
    for (sender, psn, event) in [
        (client, 599, Event::DroppedStale),
        (client, 600 - 256, Event::DroppedStale),
        (client, LOW_24, Event::DroppedStale),
        (Client { host: 3, ..client }, 600, Event::DroppedWrongRank),
        (to(queue_pair + 2), 600, Event::DroppedWrongRank),
        (to(queue_pair ^ 0x1_0000), 600, Event::DroppedWrongToken),
    ] {
        assert_eq!(switch.send(sender, psn, 5), event);
    }
    switch.assert_sums(&clients, 600);
}

#[test]
fn a_gap_an_overrun_or_another_length_stops_the_channel() {
    let mut switch = Switch::new();
    let clients = switch.launch(1, &[1, 2]);
    assert_eq!(switch.send(clients[1], 256, 1), Event::DroppedEarly);
    assert!(clients.iter().all(|&it| switch.send(it, 0, 1).is_drop()));
    switch.assert_stopped(
        1,
        Violation::Gap {
            expected: 0,
            got: 256,
        },
    );

    let clients = switch.launch(1, &[1, 2]);
    assert!((0..256).all(|psn| switch.send(clients[0], psn, 1) == Event::Added));
    assert_eq!(switch.send(clients[0], 256, 1), Event::DroppedEarly);
    switch.assert_stopped(0, Violation::Overrun);

    let clients = switch.launch(1, &[1, 2]);
    switch.send(clients[0], 0, 1);
    assert_eq!(
        switch.send_as(Opcode::SendFirst, clients[1], 0, 1),
        Event::DroppedConflict
    );
    switch.assert_stopped(1, Violation::Mismatch);
}

#[test]
fn sums_leave_in_order_and_without_loss_through_ports_that_stall() {
    let (mut switch, mut random) = (Switch::new(), fastrand::Rng::with_seed(1));
    let clients = switch.launch(1, &[1, 2, 3]);
    let (mut sent, mut received, mut widest) = ([0_u32; 3], [0_u32; 3], 0);
    for _ in 0..2000 {
        let at = random.usize(..3);
        for psn in sent[at]..(sent[at] + random.u32(..300)).min(received[at] + WINDOW as u32) {
            assert!(
                !switch
                    .send(clients[at], psn, psn as i32 * (at as i32 + 1))
                    .is_drop()
            );
            sent[at] += 1;
        }
        let room = [(); 8].map(|()| random.usize(..300) * usize::from(random.u8(..4) == 0));
        for (port, _, psn, sum) in switch.deliver(room) {
            let next = &mut received[usize::from(port) - 1];
            assert_eq!((psn, sum), (*next, 6 * *next as i32));
            *next += 1;
        }
        widest = widest.max(sent.iter().max().unwrap() - received.iter().min().unwrap());
    }
    assert!(received.iter().all(|&it| it > 10_000), "{received:?}");
    assert_eq!(widest, 2 * WINDOW as u32);
}

#[test]
fn sequence_numbers_wrap_at_24_bits() {
    struct Discard;
    impl Egress for Discard {
        fn try_send(&mut self, _: u8, _: Vlan, _: impl FnOnce(&mut [u8])) -> bool {
            true
        }
    }
    let mut switch = Switch::new();
    let clients = switch.launch(1, &[1]);
    for psn in 0..LOW_24 {
        switch.send(clients[0], psn, 0);
        switch.fabric.lock().deliver(&mut Discard);
    }
    switch.assert_sums(&clients, LOW_24);
    switch.assert_sums(&clients, 0);
    assert_eq!(switch.send(clients[0], LOW_24, 0), Event::DroppedStale);
}

#[test]
fn a_launch_that_never_formed_leaves_nothing_behind() {
    let failures: [fn(&mut Switch); 5] = [
        // A doubled id, whose processes are then killed.
        |switch| {
            (1..=2).for_each(|host| _ = switch.ask(host, 1, &[1, 2]));
            (1..=2).for_each(|host| switch.unref(host, 1));
        },
        // A member never comes, and the other gives up, or its daemon goes.
        |switch| {
            switch.ask(1, 1, &[1, 2]);
            switch.unref(1, 1);
        },
        |switch| {
            switch.ask(3, 1, &[1, 2]);
            switch.registry.disconnect(switch.now, ConnectionId(3));
        },
        // Or it goes on waiting, for another group or with an id that is claimed anew.
        |switch| _ = switch.ask(3, 1, &[1, 2, 3]),
        |switch| _ = switch.ask(3, 2, &[1, 2]),
    ];
    for fail in failures {
        let mut switch = Switch::new();
        fail(&mut switch);
        let clients = switch.launch(1, &[1, 2]);
        switch.assert_sums(&clients, 0);
    }
}

#[test]
fn a_tag_is_used_again_at_once_with_none_of_the_last_launchs_packets() {
    for leavers in [&[][..], &[1], &[1, 2]] {
        let mut switch = Switch::with(7, 1 + usize::from(leavers.is_empty()), 3 * WINDOW);
        let old = switch.launch(1, &[1, 2]);
        switch.send(old[0], 0, 99);
        leavers.iter().for_each(|&host| switch.unref(host, 1));
        let new = switch.launch(1, &[1, 2]);
        assert_eq!(switch.send(old[1], 0, 99), Event::DroppedWrongToken);
        switch.assert_sums(&new, 0);
        assert_eq!(switch.registry.channel_count(), 1);
    }
}

#[test]
fn a_channel_outlasts_its_first_leaver_by_a_second() {
    let mut switch = Switch::new();
    let clients = switch.launch(1, &[1, 2]);
    switch.send(clients[0], 0, 1);
    let job = switch.registry.jobs(switch.now).remove(0);
    assert_eq!(
        Vec::from_iter(job.members.iter().map(|it| it.awaited)),
        [false, true]
    );
    switch.send(clients[1], 0, 2);
    switch.unref(1, 1);
    assert_eq!(switch.after(Duration::from_millis(900)), []);
    assert!(switch.registry.jobs(switch.now)[0].fault.is_some());
    assert_eq!(switch.deliver([1; 8])[1], (2, clients[1].queue_pair, 0, 3));
    let cause = ChannelEnd::Left {
        rank: 0,
        client_id: 1,
    };
    assert_eq!(
        switch.after(Duration::from_millis(100)),
        [Output::Ended { tag: 1, cause }]
    );
}

#[test]
fn a_channel_waits_for_room_in_the_receive_ring() {
    let mut switch = Switch::with(1, 256, 3 * WINDOW);
    switch.launch(2, &[1]);
    switch.ask(2, 1, &[1, 2]);
    assert_eq!(switch.registry.jobs(switch.now)[1].absent.first, [Rank(1)]);
    assert_eq!(switch.ask(3, 2, &[1, 2]), [Output::Queued { tag: 1 }]);
    switch.unref(1, 2);
    assert!(
        switch
            .after(Time::ZERO)
            .contains(&Output::Started { tag: 1, clients: 2 })
    );
}

#[test]
fn clients_that_can_read_it_are_told_their_share_of_the_nics_ring() {
    for (clients, extended, window) in [(1, true, Some(256)), (4, true, Some(96)), (4, false, None)]
    {
        let (mut switch, group) = (Switch::new(), Vec::from_iter(1..=clients));
        let ask = |&id: &u64| {
            let request = request(id as u8, id, &group);
            switch.submit(&GetChannel {
                extended,
                ..request
            })
        };
        let told = group
            .iter()
            .flat_map(ask)
            .filter_map(|output| match output {
                Output::Send(_, it) => Some(Response::parse(&it.to_bytes()[4..]).unwrap().window),
                _ => None,
            });
        assert_eq!(Vec::from_iter(told), vec![window; group.len()]);
    }
}

#[test]
fn a_refusal_is_logged_and_sent_only_to_a_client_that_can_read_it() {
    let (clients, ring_frames) = (5, 5 * WINDOW);
    let cases: [(fn(&mut GetChannel), _); 8] = [
        (|it| it.group.clear(), Refusal::GroupSize(0)),
        (|it| it.group.extend(2..=65), Refusal::GroupSize(65)),
        (
            |it| it.group.extend(2..=5),
            Refusal::RingTooSmall {
                clients,
                ring_frames,
            },
        ),
        (|it| it.client_id = 2, Refusal::NotInGroup),
        (|it| it.channel_type = 1, Refusal::ChannelType(1)),
        (|it| it.queue_pair = 1 << 24, Refusal::QueuePair(1 << 24)),
        (
            |it| it.address = Ipv4Addr::BROADCAST,
            Refusal::Address(Ipv4Addr::BROADCAST),
        ),
        (|_| (), Refusal::Full(1)),
    ];
    let mut switch = Switch::with(1, 1, ring_frames);
    switch.launch(2, &[2]);
    for (change, expected) in cases {
        let mut request = request(1, 1, &[1]);
        change(&mut request);
        let outputs = switch.submit(&request);
        assert!(matches!(outputs[..], [Output::Refused { reason, .. }] if reason == expected));
        request.extended = true;
        let Output::Send(_, response) = switch.submit(&request).remove(0) else {
            panic!("{expected} is not sent");
        };
        let read = Response::parse(&response.to_bytes()[4..]).unwrap();
        assert_eq!(read.refusal, expected.to_string());
    }
}
