//! The `xdp` and `afxdp` engines and their forwarders on a veth pair, with the generator on AF_XDP.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_ebpf::XskRedirect;
use wiresum_lab::{Host, Network};
use wiresum_netio::{Interface, XskSet};
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};

use crate::frames::SharedPort;
use crate::generator::{self, Load, RoundStats, Target};
use crate::harness::{Cpus, Harness, Threads};
use crate::pattern::RANKS;
use crate::{Error, cpu};

/// The switch's and the ranks'.
const PORT: u16 = 9471;
/// Where the source and the destination stand in a frame, and their length: MAC, IP and port.
const ADDRESSES: [(usize, usize); 3] = [(0, 6), (26, 4), (34, 2)];

pub(crate) struct Veth {
    engine: Engine,
    threads: Threads,
    network: Network,
}

impl Veth {
    pub(crate) fn new(engine: Engine, cpus: Cpus) -> Result<Veth, Error> {
        let network = Network::back_to_back(RANKS as u8);
        let network = network.map_err(|error| error.needed_for("an engine other than udp"))?;
        Ok(Veth {
            engine,
            threads: Threads::new(cpus, Some(&network)),
            network,
        })
    }

    fn address(&self) -> SocketAddrV4 {
        SocketAddrV4::new(self.network.switch().address(), PORT)
    }

    fn open_switch(&self) -> Result<Switch, wiresum_dataplane::Error> {
        Switch::open(&Config::new(self.engine, self.address()))
    }

    fn forward(&self, load: Load) -> Result<RoundStats, Error> {
        let (host, generate) = (self.network.switch(), || self.generate(load));
        if self.engine == Engine::Xdp {
            let Interface { name, index, .. } = interface(host)?;
            let program = XskRedirect::reflector(&[host.address()], PORT).map_err(Error::setup)?;
            let _attachment = program.attach(&name, index).map_err(Error::setup)?;
            let sleep = || std::thread::sleep(Duration::from_millis(10));
            return self.threads.forward(sleep, generate);
        }
        let mut sockets = open_sockets(host, &[host.address()])?;
        let reflect = || sockets.shares[0].reflect(swap_addresses);
        self.threads.forward(reflect, generate)
    }

    fn generate(&self, load: Load) -> Result<RoundStats, Error> {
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
                address: self.address(),
            },
        });
        let mut sockets = open_sockets(host, &addresses)?;
        generator::run(&mut SharedPort(&mut sockets.shares[0], flows), load)
    }
}

impl Harness for Veth {
    fn ports(&self) -> &'static str {
        "veth"
    }

    fn round(&mut self, load: Load) -> Result<RoundStats, Error> {
        let open = || self.open_switch();
        match load.target {
            Target::Engine => self.threads.with_switch(open, |_| self.generate(load)),
            Target::Forwarder { .. } => self.threads.with_forwarder(|| self.forward(load)),
        }
    }

    fn idle_share(&mut self, span: Duration) -> Result<f64, Error> {
        let open = || self.open_switch();
        self.threads.with_switch(open, |_| Ok(cpu::own_share(span)))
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
