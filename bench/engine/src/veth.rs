//! The `xdp` and `afxdp` engines and their forwarders on a veth pair, with the generator on AF_XDP.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_ebpf::Intake;
use wiresum_lab::{Host, Network};
use wiresum_netio::{Interface, XskSet};
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};

use crate::generator::{self, Load, RoundStats, Target};
use crate::harness::{Cpus, Harness, Seat, Shift, side_by_side};
use crate::{Error, RANKS, cpu};

/// The switch's and the ranks'.
const PORT: u16 = 9471;
/// Where the source and the destination stand in a frame, and their length: MAC, IP and port.
const ADDRESSES: [(usize, usize); 3] = [(0, 6), (26, 4), (34, 2)];

pub(crate) struct Veth {
    engine: Engine,
    cpus: Cpus,
    network: Network,
}

impl Veth {
    pub(crate) fn new(engine: Engine, cpus: Cpus) -> Result<Veth, Error> {
        let network = Network::back_to_back(RANKS as u8).map_err(|error| match error {
            wiresum_lab::Error::Unprivileged { .. } => wiresum_lab::Error::Unprivileged {
                need: "an engine other than udp",
            },
            other => other,
        })?;
        Ok(Veth {
            engine,
            cpus,
            network,
        })
    }

    fn seats(&self) -> [Seat<'_>; 2] {
        let seat = |host, cpu| Seat {
            host: Some(host),
            cpu,
        };
        [
            seat(self.network.switch(), self.cpus.engine),
            seat(self.network.worker(0), self.cpus.generator),
        ]
    }

    fn serve(&self, target: Target, shift: Shift) -> Result<(), Error> {
        let host = self.network.switch();
        let address = SocketAddrV4::new(host.address(), PORT);
        if target == Target::Engine {
            return shift.run(Switch::open(&Config::new(self.engine, address))?);
        }
        if self.engine == Engine::Xdp {
            let Interface { name, index, .. } = interface(host)?;
            let program = Intake::reflector(&[host.address()], PORT).map_err(Error::setup)?;
            let _attachment = program.attach(&name, index).map_err(Error::setup)?;
            shift.repeat(address, || std::thread::sleep(Duration::from_millis(10)));
        } else {
            let mut sockets = open_sockets(host, &[host.address()])?;
            shift.repeat(address, || sockets.shares[0].reflect(swap_addresses));
        }
        Ok(())
    }

    fn generate(&self, switch: SocketAddrV4, load: Load) -> Result<RoundStats, Error> {
        let host = self.network.worker(0);
        let addresses: [_; RANKS] =
            std::array::from_fn(|rank| Ipv4Addr::from_bits(host.address().to_bits() + rank as u32));
        let flows = addresses.map(|address| Flow {
            vlan: Vlan::NONE,
            source: Station {
                mac: host.mac(),
                address: SocketAddrV4::new(address, PORT),
            },
            destination: Station {
                mac: self.network.switch().mac(),
                address: switch,
            },
        });
        let mut sockets = open_sockets(host, &addresses)?;
        generator::run(&mut sockets.shares[0], &flows, load)
    }
}

impl Harness for Veth {
    fn ports(&self) -> &'static str {
        "veth"
    }

    fn round(&mut self, load: Load) -> Result<RoundStats, Error> {
        side_by_side(
            self.seats(),
            |shift| self.serve(load.target, shift),
            |switch| self.generate(switch, load),
        )
    }

    fn idle_share(&mut self, span: Duration) -> Result<f64, Error> {
        side_by_side(
            self.seats(),
            |shift| self.serve(Target::Engine, shift),
            |_| Ok(cpu::own_share(span)),
        )
    }
}

fn interface(host: &Host) -> Result<Interface, Error> {
    Interface::by_name(&host.interfaces()[0]).map_err(Error::setup)
}

fn open_sockets(host: &Host, addresses: &[Ipv4Addr]) -> Result<XskSet, Error> {
    XskSet::open(&[interface(host)?], addresses, PORT, 1).map_err(Error::setup)
}

/// The checksums stay right, as they are sums. The program passes only frames with all the headers.
fn swap_addresses(frame: &mut [u8]) {
    for (start, len) in ADDRESSES {
        let (first, second) = frame[start..start + 2 * len].split_at_mut(len);
        first.swap_with_slice(second);
    }
}
