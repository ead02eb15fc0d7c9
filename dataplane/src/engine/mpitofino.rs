//! What an engine that moves whole frames needs to speak mpitofino.
//!
//! Results must leave in order and without loss. So one thread reads all queues, sends on one queue
//! of each port, and leaves a sum in its slot while that queue is full.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use wiresum_netio::neighbour::OwnedPort;
use wiresum_netio::{
    FramePorts, FrameSender, IdleStrategy, Interface, LosslessSender, Topology, random_bytes,
};
use wiresum_protocol::Protocol;
use wiresum_protocol::mpitofino::packet::FRAME_LEN;
use wiresum_protocol::mpitofino::{
    Beacon, Egress, Registry, Settings, SharedFabric, WINDOW, window_for,
};
use wiresum_protocol::switch::Aggregator;
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station, Vlan};
use wiresum_protocol::wire::roce;

use super::addresses::AddressTable;
use super::frame_io::{FrameIo, NetworkStack};
use crate::mpitofino::beacon;
use crate::poller::Poller;
use crate::{Config, Error};

/// The longest sleep while sums wait for room.
const RETRY_AFTER: Duration = Duration::from_micros(100);
/// Not every driver pads a frame to Ethernet's least length.
const SHORTEST_FRAME: usize = 60;

/// An engine's part in a switch that speaks mpitofino.
#[derive(Clone)]
pub struct MpiTofino {
    fabric: SharedFabric,
    /// The smallest ring in which a driver of the kernel's takes the engine's frames.
    nic_frames: Option<usize>,
    /// For the ports on which no kernel can send one.
    beacons: Vec<(u8, Vlan, [u8; SHORTEST_FRAME])>,
}

impl MpiTofino {
    /// `None` for another protocol. The frames of `kernel_ports` pass a driver of the kernel's.
    pub fn of(
        config: &Config,
        owned: &[OwnedPort],
        kernel_ports: &[Interface],
        network: &Topology,
    ) -> Result<Option<MpiTofino>, Error> {
        if config.protocol != Protocol::MpiTofino {
            return Ok(None);
        }
        let first_id = u16::from_le_bytes(random_bytes().map_err(Error::Random)?);
        let vlan = Vlan(config.vlan.unwrap_or(0));
        let controller = config.controller.and_then(beacon::announced);
        if !owned.is_empty() && controller.is_some_and(|it| it.is_unspecified()) {
            return Err(Error::Invalid(
                "the kernel does not see a port that DPDK owns, so --controller must name the one \
                 address for its beacon to announce"
                    .into(),
            ));
        }
        let beacon = |port: &OwnedPort| Some((port.port, vlan, beacon_frame(port, controller?)));
        let beacons = owned.iter().filter_map(beacon);
        Ok(Some(MpiTofino {
            fabric: SharedFabric::new(first_id),
            nic_frames: network.receive_ring_below(kernel_ports),
            beacons: beacons.collect(),
        }))
    }

    /// For an engine whose own receive rings hold `ring_frames`.
    pub fn registry(self, config: &Config, ring_frames: usize) -> Registry {
        if let Some(frames) = self.nic_frames.filter(|&frames| frames < ring_frames) {
            let fitting = (1..).take_while(|&clients| window_for(frames, clients) == WINDOW);
            tracing::warn!(
                "a NIC's receive ring of {frames} frames holds the windows of {} clients. With more, the \
                 benchmark's ranks slow down, and mpitofino's own can overflow it, which stops their \
                 channel; `ethtool -G` may enlarge it",
                fitting.count()
            );
        }
        let settings = Settings {
            engine: config.engine.name(),
            status_port: config.listen.port(),
            max_channels: config.max_jobs,
            ring_frames,
            nic_frames: self.nic_frames,
        };
        Registry::new(settings, self.fabric)
    }
}

fn beacon_frame(port: &OwnedPort, controller: Ipv4Addr) -> [u8; SHORTEST_FRAME] {
    let station = |mac, ip| Station {
        mac,
        address: SocketAddrV4::new(ip, Beacon::UDP_PORT),
    };
    let flow = Flow {
        source: station(port.mac, port.address),
        destination: station([0xff; 6], Ipv4Addr::BROADCAST),
        vlan: Vlan::NONE,
    };
    let (datagram, mut frame) = (beacon::datagram(controller), [0; SHORTEST_FRAME]);
    flow.write(&mut frame[..HEADERS_LEN + datagram.len()], |it| {
        it.copy_from_slice(&datagram);
    });
    frame
}

/// The thread for `io`. With `mpitofino` it takes RoCE's frames out before `io` sees them.
pub fn poller<P, H>(
    mut io: FrameIo<P, H>,
    mpitofino: Option<&MpiTofino>,
    aggregator: Aggregator,
    cpu: Option<usize>,
) -> Poller
where
    P: FramePorts<Sender: LosslessSender> + 'static,
    H: NetworkStack + 'static,
{
    let Some(mpitofino) = mpitofino else {
        return Poller::new(io, Some(aggregator), cpu);
    };
    io.ports.sender().keep_unsent();
    let io = FrameIo {
        ports: FabricPorts::new(io.ports, mpitofino.clone(), io.addresses.clone()),
        stack: io.stack,
        addresses: io.addresses,
        udp_port: io.udp_port,
        roce: None,
    };
    Poller::new(io, Some(aggregator), cpu)
}

/// Ports that serve mpitofino's frames themselves, and pass on the rest.
struct FabricPorts<P> {
    ports: P,
    shared: MpiTofino,
    addresses: AddressTable,
    is_delivered: bool,
    /// Whether a packet has come since the last sleep, and since the last look at the clock.
    is_polling: bool,
    had_work: bool,
    idle: IdleStrategy,
    next_beacon: Instant,
}

impl<P: FramePorts<Sender: LosslessSender>> FabricPorts<P> {
    fn new(ports: P, shared: MpiTofino, addresses: AddressTable) -> FabricPorts<P> {
        FabricPorts {
            ports,
            shared,
            addresses,
            is_delivered: true,
            is_polling: false,
            had_work: false,
            idle: IdleStrategy::default(),
            next_beacon: Instant::now(),
        }
    }

    fn send_beacons(&mut self) {
        let now = Instant::now();
        if now < self.next_beacon {
            return;
        }
        self.next_beacon = now + beacon::INTERVAL;
        let sender = self.ports.sender();
        for (port, vlan, frame) in &self.shared.beacons {
            if sender.has_room(*port) {
                sender.send_on(*port, *vlan, frame.len(), |it| it.copy_from_slice(frame));
            }
        }
    }
}

impl<P: FramePorts<Sender: LosslessSender>> FramePorts for FabricPorts<P> {
    type Sender = P::Sender;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut P::Sender)) -> usize {
        let (addresses, shared) = (self.addresses.current(), &self.shared.fabric);
        let mut fabric = None;
        let count = self.ports.receive(|port, frame, sender| {
            let ours = Flow::parse(frame)
                .filter(|(flow, _)| flow.destination.address.port() == roce::UDP_PORT)
                .and_then(|(flow, datagram)| Some((addresses.admit(port, flow)?, datagram)));
            if let Some((flow, datagram)) = ours {
                let fabric = fabric.get_or_insert_with(|| shared.lock());
                fabric.receive(port, frame, &flow, datagram);
                self.had_work = true;
            } else {
                // A status query takes the control plane's lock, and then this one.
                self.is_delivered &= fabric.take().is_none();
                visit(port, frame, sender);
            }
        });
        if let Some(mut fabric) = fabric.or_else(|| (!self.is_delivered).then(|| shared.lock())) {
            self.is_delivered = fabric.deliver(&mut Backpressure(self.ports.sender()));
        }
        if count == 0 && !self.shared.beacons.is_empty() {
            self.send_beacons();
        }
        count
    }

    fn sender(&mut self) -> &mut P::Sender {
        self.ports.sender()
    }

    /// The caller polls only after its own packets, so this returns at once after ours.
    fn sleep(&mut self, limit: Duration, expecting: bool) {
        let now = Instant::now();
        if std::mem::take(&mut self.had_work) {
            self.is_polling = true;
            self.idle.reset(now);
        }
        if self.is_polling && !self.idle.pause(now) {
            return;
        }
        self.is_polling = false;
        match self.is_delivered && !self.ports.sender().has_unsent() {
            true => self.ports.sleep(limit, expecting),
            false => self.ports.sleep(limit.min(RETRY_AFTER), expecting),
        }
    }
}

struct Backpressure<'a, S>(&'a mut S);

impl<S: LosslessSender> Egress for Backpressure<'_, S> {
    #[inline]
    fn try_send(&mut self, port: u8, vlan: Vlan, fill: impl FnOnce(&mut [u8])) -> bool {
        let has_room = self.0.has_room(port);
        if has_room {
            self.0.send_on(port, vlan, FRAME_LEN, fill);
        }
        has_room
    }
}
