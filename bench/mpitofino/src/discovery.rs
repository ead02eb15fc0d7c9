//! Finding the control service, and the switch's port that a Tofino must be told.
//!
//! A Tofino names both only in its beacon, every 10 s. Our own switch needs no port, and shows
//! itself at once by answering an inquiry.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, ipproto, sockopt};
use wiresum_netio::{Port, UdpPort};
use wiresum_protocol::client::{Outbox, Socket};
use wiresum_protocol::mpitofino::{Beacon, CONTROL_PORT};
use wiresum_protocol::wire::{VERSION, version};
use wiresum_protocol::{Nonce, Time};

use crate::Error;
use crate::control::Control;

/// Between inquiries. Each is a packet for a Tofino's CPU.
const INQUIRY_INTERVAL: Duration = Duration::from_millis(250);
/// For a control service that our switch is only presumed to have at its own address.
const GUESS_TIMEOUT: Duration = Duration::from_secs(1);
/// Two of our switch's beacon intervals.
const OWN_BEACON_TIMEOUT: Duration = Duration::from_secs(2);
/// A Tofino's port numbers have the pipe above these bits.
const PIPE_SHIFT: u16 = 7;

/// Returns the connection and the switch's port. `port` leads to `switch`.
pub fn connect(
    port: &mut UdpPort,
    switch: SocketAddrV4,
    controller: Option<SocketAddrV4>,
    timeout: Duration,
) -> Result<(Control, u16), Error> {
    let listener = BeaconListener::open(*switch.ip());
    let beacon = match (find(port, listener.as_ref().ok(), timeout), controller) {
        (Some(Found::Beacon(beacon)), _) => beacon,
        (Some(Found::Wiresum), Some(named)) => return Ok((Control::connect(named, timeout)?, 0)),
        (Some(Found::Wiresum), None) => {
            let beside = SocketAddrV4::new(*switch.ip(), CONTROL_PORT);
            match Control::connect(beside, GUESS_TIMEOUT) {
                Ok(control) => return Ok((control, 0)),
                Err(error) => {
                    (listener.ok().and_then(|it| it.wait(OWN_BEACON_TIMEOUT))).ok_or(error)?
                }
            }
        }
        (None, _) => {
            return Err(match listener {
                Ok(_) => Error::NoSwitch { switch, timeout },
                Err(source) => Error::BeaconPort { switch, source },
            });
        }
    };
    // mpitofino's switch daemon exits on a port past 511, and sends no result to the other pipes.
    if !matches!(beacon.switch_port >> PIPE_SHIFT, 0 | 3) {
        return Err(Error::SwitchPort(beacon.switch_port));
    }
    let controller = controller.unwrap_or(SocketAddrV4::new(beacon.controller, CONTROL_PORT));
    Ok((Control::connect(controller, timeout)?, beacon.switch_port))
}

enum Found {
    Wiresum,
    Beacon(Beacon),
}

fn find(port: &mut UdpPort, listener: Option<&BeaconListener>, timeout: Duration) -> Option<Found> {
    let nonce = Nonce(port.local_address().port().into());
    let (inquiry, answer) = (version::inquiry(nonce), version::answer(nonce, VERSION));
    let mut next_inquiry = Instant::now();
    let deadline = next_inquiry + timeout;
    loop {
        let now = Instant::now();
        let left = deadline.checked_duration_since(now)?;
        if now >= next_inquiry {
            next_inquiry = now + INQUIRY_INTERVAL;
            port.send_with(inquiry.len(), |it| it.copy_from_slice(&inquiry));
            port.flush();
        }
        let limit = left.min(next_inquiry - now);
        match listener {
            Some(listener) => port.sources().sleep_with(listener.socket.as_fd(), limit),
            None => port.sources().sleep(limit),
        }
        let mut is_answered = false;
        port.receive(Time::ZERO, |it| is_answered |= it.bytes == answer);
        if is_answered {
            return Some(Found::Wiresum);
        }
        if let Some(beacon) = listener.and_then(BeaconListener::receive) {
            return Some(Found::Beacon(beacon));
        }
    }
}

/// It hears one switch's beacons, as do all other such listeners of the host.
struct BeaconListener {
    socket: UdpSocket,
    /// mpitofino's node daemon does not share its port, but a raw socket gets copies.
    is_raw: bool,
    switch: Ipv4Addr,
}

impl BeaconListener {
    fn open(switch: Ipv4Addr) -> io::Result<BeaconListener> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = |kind| net::socket_with(AddressFamily::INET, kind, flags, Some(ipproto::UDP));
        let shared = open(SocketType::DGRAM)?;
        sockopt::set_socket_reuseaddr(&shared, true)?;
        let anywhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, Beacon::UDP_PORT);
        let (socket, is_raw) = match net::bind(&shared, &anywhere) {
            Ok(()) => (shared, false),
            Err(taken) => (open(SocketType::RAW).map_err(|_| taken)?, true),
        };
        Ok(BeaconListener {
            socket: socket.into(),
            is_raw,
            switch,
        })
    }

    /// Reads one packet, if there is one.
    fn receive(&self) -> Option<Beacon> {
        let mut buffer = [0; 128];
        let (len, from) = self.socket.recv_from(&mut buffer).ok()?;
        let datagram = match self.is_raw {
            true => to_beacon_port(&buffer[..len])?,
            false => &buffer[..len],
        };
        let is_ours = matches!(from, SocketAddr::V4(it) if *it.ip() == self.switch);
        Beacon::parse(datagram).filter(|_| is_ours)
    }

    fn wait(&self, timeout: Duration) -> Option<Beacon> {
        let deadline = Instant::now() + timeout;
        loop {
            let left = deadline.checked_duration_since(Instant::now())?;
            wiresum_netio::sleep_until_readable(&[&self.socket], left);
            if let Some(beacon) = self.receive() {
                return Some(beacon);
            }
        }
    }
}

/// The datagram of an IP packet of UDP, if it is for the beacon's port.
fn to_beacon_port(packet: &[u8]) -> Option<&[u8]> {
    let udp = packet.get(4 * usize::from(packet.first()? & 0x0f)..)?;
    let (header, datagram) = udp.split_first_chunk::<8>()?;
    (header[2..4] == Beacon::UDP_PORT.to_be_bytes()).then_some(datagram)
}
