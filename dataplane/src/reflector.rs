//! An engine's ports with nothing behind them: each datagram goes back to its sender. Benchmarks
//! take that as the limit of the links.

use std::iter;
use std::sync::atomic::Ordering;
use std::time::Instant;

use wiresum_ebpf::XskRedirect;
use wiresum_netio::{IdleStrategy, NicAttachment, Topology, XdpUse};
use wiresum_protocol::switch::{Replies, TICK};
use wiresum_protocol::wire::data::HEADER_LEN;

use crate::engine::monitor::EnginePorts;
use crate::engine::{OpenEngine, udp, xdp_ports};
use crate::poller::DatagramIo;
use crate::state::SwitchState;
use crate::{Config, Error};

/// A polling thread's loop. It waits as that of an engine with a job does.
pub fn reflect(io: &mut impl DatagramIo, state: &SwitchState) {
    let (mut idle, mut polling) = (IdleStrategy::default(), false);
    while !state.stopping.load(Ordering::Relaxed) {
        let (now, mut last) = (Instant::now(), None);
        let received = io.receive(|from, datagram, out| {
            if last.replace(from) == Some(from)
                && let Some(batches) = out.batches()
            {
                batches.set_batching(from.remote, true);
            }
            let (head, payload) = datagram.split_at(HEADER_LEN.min(datagram.len()));
            out.send_to_all(iter::once(from), head, payload);
        });
        if received {
            polling = true;
            idle.reset(now);
        } else if !polling || idle.pause(now) {
            polling = false;
            io.sleep(TICK, true);
        }
    }
}

/// No thread reads its socket, so that only the program can answer.
pub fn open_xdp(config: &Config) -> Result<OpenEngine, Error> {
    let socket = udp::open(config)?;
    let program = XskRedirect::reflector(&[*socket.address.ip()], socket.address.port());
    let program = program.map_err(Error::device)?;
    let network = Topology::read().map_err(Error::device)?;
    let interfaces = xdp_ports(config, &network)?;
    let attached = interfaces.iter().map(|port| {
        let attach = |name: &str, index| program.attach(name, index);
        NicAttachment::new(port, &network.nics_below(port)?, XdpUse::Redirect, attach)
    });
    let ports = XdpReflector {
        _attached: attached.collect::<Result<_, _>>().map_err(Error::device)?,
        _program: program,
    };
    Ok(OpenEngine {
        pollers: Vec::new(),
        interfaces,
        ports: Box::new(ports),
        ..socket
    })
}

struct XdpReflector {
    _attached: Vec<NicAttachment>,
    _program: XskRedirect,
}

impl EnginePorts for XdpReflector {}
