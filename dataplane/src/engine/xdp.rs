//! The `xdp` engine: adding, resending and fan-out in the kernel. The socket sees only control.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use wiresum_ebpf::{
    Attachment, Device, IngressFilter, MAX_INTERFACES, SwitchMlProgram, SwitchProgram,
};
use wiresum_netio::{Interface, Nic, NicAttachment, NicMonitor, SocketLosses, Topology, XdpUse};
use wiresum_protocol::switch::{Capacity, Counters, Dataplane, Limits};
use wiresum_protocol::wire::payload_for_mtu;
use wiresum_protocol::wire::status::PortStatus;

use super::addresses::AddressTable;
use super::monitor::{EnginePorts, Warning, port_status};
use super::udp::Socket;
use super::{OpenEngine, xdp_ports};
use crate::poller::Poller;
use crate::{Config, Error, Protocol};

pub fn open(config: &Config) -> Result<OpenEngine, Error> {
    match config.protocol {
        Protocol::SwitchMl => open_with(
            config,
            SwitchMlProgram::load,
            SwitchMlProgram::attach,
            |it| &it.listener,
        ),
        _ => open_with(config, SwitchProgram::load, SwitchProgram::attach, |it| {
            &it.listener
        }),
    }
}

fn open_with<P: Dataplane + Send + 'static>(
    config: &Config,
    load: fn(&[Ipv4Addr], u16) -> Result<P, wiresum_ebpf::Error>,
    attach: fn(&mut P, &str, u32) -> Result<Attachment, wiresum_ebpf::Error>,
    listener: fn(&P) -> &IngressFilter,
) -> Result<OpenEngine, Error> {
    let socket = Socket::bind(config)?;
    let network = Topology::read().map_err(Error::device)?;
    let interfaces = xdp_ports(config, &network)?;
    if interfaces.len() > MAX_INTERFACES {
        return Err(Error::Device(format!(
            "the xdp engine serves up to {MAX_INTERFACES} interfaces, not {}",
            interfaces.len()
        )));
    }
    let address = socket.address();
    let mut addresses = AddressTable::read(*address.ip(), interfaces.iter().map(Some))?;
    let mut program = load(&addresses.current().local, address.port()).map_err(Error::device)?;
    // A bond passes its program on to its members, and sends on the active one.
    let attached = interfaces.iter().map(|port| {
        let attach = |name: &str, index| attach(&mut program, name, index);
        NicAttachment::new(port, &network.nics_below(port)?, XdpUse::Redirect, attach)
    });
    let ports = XdpPorts {
        _attached: attached.collect::<Result<_, _>>().map_err(Error::device)?,
        interfaces: interfaces.clone(),
        addresses,
        listener: listener(&program).clone(),
        socket: socket.losses(),
        nics: BTreeMap::new(),
        has_started: false,
        warning: Warning::default(),
    };
    Ok(OpenEngine {
        address,
        mac: None,
        mpitofino: None,
        dataplane: Box::new(program),
        checks: Default::default(),
        pollers: vec![Poller::new(socket, None, None)],
        interfaces,
        ports: Box::new(ports),
    })
}

struct XdpPorts {
    _attached: Vec<NicAttachment>,
    interfaces: Vec<Interface>,
    addresses: AddressTable,
    listener: IngressFilter,
    socket: SocketLosses,
    /// By index.
    nics: BTreeMap<u32, NicState>,
    has_started: bool,
    warning: Warning,
}

struct NicState {
    nic: NicMonitor,
    status: PortStatus,
    warning: Warning,
    /// Its `tx_dropped` when it was first read.
    first_unsent: u64,
}

impl NicState {
    /// `None` for a NIC that has gone meanwhile.
    fn update(earlier: Option<NicState>, device: &Device) -> Option<NicState> {
        let (nic, mut warning, first_unsent) = match earlier {
            Some(mut earlier) => match earlier.nic.refresh(device) {
                Some(_) => (earlier.nic, earlier.warning, earlier.first_unsent),
                None => return Some(earlier),
            },
            None => (
                NicMonitor::read(device).ok()?,
                Warning::default(),
                unsent(device),
            ),
        };
        let checked = nic.facts.check(XdpUse::Redirect);
        warning.update(checked.and_then(|()| check_veth_peer(device, first_unsent)));
        let status = port_status(device, "native");
        Some(NicState {
            nic,
            status,
            warning,
            first_unsent,
        })
    }
}

fn unsent(device: &Device) -> u64 {
    device.losses.map_or(0, |it| it.tx_dropped)
}

/// It is no reason to refuse, as the other end may be set up later.
fn check_veth_peer(device: &Device, first_unsent: u64) -> Result<(), String> {
    if !device.is_a("veth") {
        return Ok(());
    }
    let fault = match Device::read(device.index).ok().and_then(|it| it.features) {
        Some(features) if !features.takes_redirects => "takes no frames from XDP",
        // Before Linux 6.3 only the frames themselves show it.
        None if unsent(device) > first_unsent => "has refused frames, as it does while GRO is off",
        _ => return Ok(()),
    };
    Err(format!(
        "the other end of the veth {} {fault}; run `ethtool -K PEER gro on` there",
        device.name
    ))
}

impl EnginePorts for XdpPorts {
    fn sync(&mut self, network: &Topology) -> Result<(), Error> {
        self.addresses.sync(network);
        let updated = self
            .addresses
            .update_program(&self.listener, |port| vec![port]);
        let mut earlier = std::mem::take(&mut self.nics);
        for device in self
            .interfaces
            .iter()
            .flat_map(|port| network.members(port.index))
        {
            let state = NicState::update(earlier.remove(&device.index), device);
            self.nics.extend(state.map(|it| (device.index, it)));
        }
        let nics = Vec::from_iter(self.nics.values().map(|it| &it.nic.facts));
        let checked = Nic::check_together(&nics);
        // Only at the start is that a reason to refuse.
        if !std::mem::replace(&mut self.has_started, true) {
            checked.clone().map_err(Error::Device)?;
        }
        self.warning
            .update(checked.and(updated.map_err(|it| it.to_string())));
        Ok(())
    }

    /// Nothing drains a transmit ring until the driver's poll ends, so it must hold all the sums
    /// that a job can have in flight.
    fn clamp_limits(&self, limits: &mut Limits) {
        let nics = || self.nics.values().map(|it| &it.nic.facts);
        let mtu = nics().map(Nic::single_buffer_mtu).max();
        let payload = mtu.map_or(usize::MAX, |mtu| payload_for_mtu(mtu as usize));
        limits.max_payload = payload.min(limits.max_payload.into()) as u16;
        let frames = nics().map(Nic::ring_frames).min().unwrap_or(u32::MAX);
        let queues = nics().map(Nic::steerable_queues).min().unwrap_or(1);
        limits.capacity = Capacity {
            job_frames: limits.capacity.job_frames,
            ..Capacity::of_rings(queues as usize, frames)
        };
    }

    fn losses(&self) -> Counters {
        self.socket.read()
    }

    fn status(&self) -> Vec<PortStatus> {
        self.nics.values().map(|it| it.status.clone()).collect()
    }
}
