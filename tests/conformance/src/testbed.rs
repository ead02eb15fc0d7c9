//! A switch and its workers: on loopback, on veth, or on a guest's NICs.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::thread;
use std::time::Duration;

use wiresum_collective::switchml::loopback_address;
use wiresum_collective::{Config, Error, Group, Protocol, Transport};
use wiresum_dataplane::{Counters, Engine, Handle, allowed_cpus, pin_to_cpu};
use wiresum_lab::{Host, Layout, Network};

use crate::dpdk_ports::PortPermit;
use crate::guest::{Fabric, Guest, Lease, eventually};
use crate::switch::PORT;
use crate::{CheckedSwitch, inside};

/// The fields are dropped in order, so the switch stops before its links go.
pub struct Testbed {
    pub transport: Transport,
    /// Long, so that a busy machine fails no test that is not about timeouts.
    pub timeout: Duration,
    /// Of each rank.
    pub channels: Option<u8>,
    pub threads: usize,
    config: wiresum_dataplane::Config,
    leaves: Vec<(Engine, CheckedSwitch)>,
    switch: Option<CheckedSwitch>,
    links: Links,
    workers: usize,
    _ports: Option<PortPermit>,
}

enum Links {
    Loopback,
    Veth(Network),
    Nics(Lease),
}

impl Testbed {
    /// The `udp` engine on loopback, which needs no privileges.
    pub fn loopback(workers: usize, loss: f64) -> Testbed {
        Testbed::loopback_with(Protocol::Native, workers, loss)
    }

    pub fn loopback_with(protocol: Protocol, workers: usize, loss: f64) -> Testbed {
        let mut config =
            wiresum_dataplane::Config::new(Engine::Udp, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
        (config.protocol, config.loss) = (protocol, loss);
        Testbed::start(config, Transport::Udp, Links::Loopback, workers)
    }

    /// On veth, in a guest too.
    pub fn on_veth(layout: &Layout, engine: Engine, transport: Transport) -> Testbed {
        Testbed::on_veth_with(Protocol::Native, layout, engine, transport)
    }

    pub fn on_veth_with(
        protocol: Protocol,
        layout: &Layout,
        engine: Engine,
        transport: Transport,
    ) -> Testbed {
        let mut layout = layout.clone();
        layout.soft_roce = transport == Transport::Verbs;
        let network = Network::build(&layout).expect("the network is built");
        let mut config =
            wiresum_dataplane::Config::new(engine, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, PORT));
        config.protocol = protocol;
        match engine {
            Engine::Udp => {}
            // A process has few DPDK ports, so each testbed takes the one interface with the address.
            Engine::Dpdk => config.listen.set_ip(network.switch().address()),
            _ => config.interfaces = network.switch().interfaces().to_vec(),
        }
        Testbed::start(config, transport, Links::Veth(network), layout.workers)
    }

    /// Two levels on veth, with each leaf on a host of its own. The ranks go round the leaves and
    /// then the root.
    pub fn stacked(
        layout: &Layout,
        root: Engine,
        leaves: &[Engine],
        transport: Transport,
    ) -> Testbed {
        let mut hosts = layout.clone();
        (hosts.workers, hosts.xdp_on_workers) = (layout.workers + leaves.len(), true);
        let mut testbed = Testbed::on_veth(&hosts, root, transport);
        testbed.workers = layout.workers;
        let start = |(&engine, host): (&Engine, &Host)| {
            let mut config =
                wiresum_dataplane::Config::new(engine, SocketAddrV4::new(host.address(), PORT));
            config.upstream = Some(testbed.address().to_string());
            let leaf = CheckedSwitch::start(Some(host), &config);
            (engine, leaf.expect("the leaf opens"))
        };
        let spare = &testbed.network().workers()[layout.workers..];
        testbed.leaves = leaves.iter().zip(spare).map(start).collect();
        testbed
    }

    /// Each engine as the root of the next two, with the transports in turn, or none without
    /// privileges. With four workers, the first leaf has two ranks.
    pub fn each_stack(layout: &Layout) -> impl Iterator<Item = Testbed> + use<> {
        let (layout, engine) = (layout.clone(), |at: usize| {
            Engine::ALL[at % Engine::ALL.len()]
        });
        let roots = (0..Engine::ALL.len()).filter(|_| wiresum_testkit::privileged());
        roots.map(move |at| {
            let transport = transports().cycle().nth(at).expect("there is one");
            Testbed::stacked(
                &layout,
                engine(at),
                &[engine(at + 1), engine(at + 2)],
                transport,
            )
        })
    }

    /// Waits until no other testbed has the guest's NICs.
    fn on_nics(
        protocol: Protocol,
        layout: &Layout,
        engine: Engine,
        transport: Transport,
    ) -> Testbed {
        let fabric = Fabric::lease(layout);
        let mut config = fabric.config(engine);
        config.protocol = protocol;
        Testbed::start(config, transport, Links::Nics(fabric), layout.workers)
    }

    /// Every engine with every transport on `layout`, or none without privileges. In a guest whose
    /// NICs are cabled in pairs, those that the NICs can serve, on the NICs; there a testbed must be
    /// dropped before the next can be had.
    pub fn each_on(layout: &Layout) -> impl Iterator<Item = Testbed> + use<> {
        Testbed::each_on_with(Protocol::Native, layout)
    }

    /// Those of them that can speak `protocol`.
    pub fn each_on_with(
        protocol: Protocol,
        layout: &Layout,
    ) -> impl Iterator<Item = Testbed> + use<> {
        let layout = layout.clone();
        let engines = Engine::ALL
            .iter()
            .copied()
            .filter(|_| wiresum_testkit::privileged());
        let pairs = engines.flat_map(|engine| transports().map(move |it| (engine, it)));
        pairs.filter_map(move |(engine, transport)| {
            engine.check(protocol).and(transport.check(protocol)).ok()?;
            match Fabric::is_present() {
                false => Some(Testbed::on_veth_with(protocol, &layout, engine, transport)),
                true => (Guest::this().serves(engine, transport))
                    .then(|| Testbed::on_nics(protocol, &layout, engine, transport)),
            }
        })
    }

    /// Loopback, then every engine with every transport.
    pub fn each(workers: usize, loss: f64) -> impl Iterator<Item = Testbed> {
        let mut layout = Layout::new(workers);
        layout.loss = loss.to_string().parse().expect("the loss is a fraction");
        [Testbed::loopback(workers, loss)]
            .into_iter()
            .chain(Testbed::each_on(&layout))
    }

    fn start(
        config: wiresum_dataplane::Config,
        transport: Transport,
        links: Links,
        workers: usize,
    ) -> Testbed {
        let timeout = Duration::from_secs(30);
        let mut testbed = Testbed {
            transport,
            timeout,
            channels: None,
            threads: 1,
            config,
            leaves: Vec::new(),
            switch: None,
            links,
            workers,
            _ports: (transport == Transport::Dpdk).then(|| PortPermit::take(workers)),
        };
        testbed.start_switch();
        testbed
    }

    pub fn start_switch(&mut self) {
        self.config.controller =
            (self.config.protocol == Protocol::SwitchMl).then(|| (self.host_address(), 0).into());
        let switch = match &self.links {
            Links::Nics(fabric) => fabric.start(&self.config),
            _ => CheckedSwitch::start(self.switch_host(), &self.config).expect("the switch opens"),
        };
        self.config.listen = switch.local_addr();
        self.switch = Some(switch);
    }

    pub fn stop_switch(&mut self) -> Counters {
        let counters = self.switch.take().expect("the switch is running").stop();
        // A child that another test is starting holds our sockets too, until it has its program.
        let is_free = || match UdpSocket::bind(self.config.listen) {
            Err(error) => error.kind() != std::io::ErrorKind::AddrInUse,
            Ok(_) => true,
        };
        inside(self.switch_host(), || {
            eventually("the switch's port is free", is_free)
        });
        counters
    }

    pub fn handle(&self) -> &Handle {
        self.switch
            .as_ref()
            .expect("the switch is running")
            .handle()
    }

    pub fn leaves(&self) -> impl Iterator<Item = &CheckedSwitch> {
        self.leaves.iter().map(|(_, leaf)| leaf)
    }

    /// The root's.
    pub fn engine(&self) -> Engine {
        self.config.engine
    }

    pub fn network(&self) -> &Network {
        match &self.links {
            Links::Veth(network) => network,
            _ => panic!("this testbed is not on veth"),
        }
    }

    fn switch_host(&self) -> Option<&Host> {
        match &self.links {
            Links::Loopback => None,
            Links::Veth(network) => Some(network.switch()),
            Links::Nics(fabric) => Some(fabric.switch()),
        }
    }

    /// The address that the kernel of the switch's host answers for.
    fn host_address(&self) -> Ipv4Addr {
        self.switch_host()
            .map_or(Ipv4Addr::LOCALHOST, Host::address)
    }

    pub fn address(&self) -> SocketAddrV4 {
        match self.config.listen {
            any if any.ip().is_unspecified() => SocketAddrV4::new(self.host_address(), any.port()),
            address => address,
        }
    }

    /// That of the leaf or the root that `rank` joins.
    pub fn address_for(&self, rank: usize) -> SocketAddrV4 {
        let leaf = self.leaves().nth(rank % (self.leaves.len() + 1));
        leaf.map_or(self.address(), |leaf| leaf.local_addr())
    }

    pub fn config(&self, job: &str, rank: usize, world_size: usize) -> Config {
        let mut config = Config::new(&self.address_for(rank).to_string(), job, rank, world_size);
        (config.transport, config.timeout) = (self.transport, self.timeout);
        (config.channels, config.threads) = (self.channels, self.threads);
        config.protocol = self.config.protocol;
        config.controller = self.controller().map(|address| address.to_string());
        config
    }

    /// Where a SwitchML switch has its controller.
    pub fn controller(&self) -> Option<SocketAddr> {
        let port = self.switch.as_ref()?.controller_addr()?.port();
        Some((self.host_address(), port).into())
    }

    /// Joins from inside a worker. On loopback each SwitchML rank gets an address of its own.
    pub fn join(&self, config: &Config) -> Result<Group, Error> {
        let mut config = config.clone();
        if config.protocol == Protocol::SwitchMl && matches!(self.links, Links::Loopback) {
            config.source_address = Some(loopback_address(self.address(), config.rank));
        }
        Group::join(&config)
    }

    /// Runs `work` on the calling thread's behalf inside one worker.
    pub fn on_worker<T: Send>(&self, worker: usize, work: impl FnOnce() -> T + Send) -> T {
        let host = match &self.links {
            Links::Loopback => None,
            Links::Veth(network) => Some(network.worker(worker)),
            Links::Nics(fabric) => Some(fabric.worker(worker)),
        };
        inside(host, work)
    }

    /// Runs `work` inside all workers at once, pinned round-robin, and returns their results.
    pub fn on_workers<T: Send>(&self, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        println!("{self}");
        let cpus = allowed_cpus().expect("the CPUs are listed");
        let pinned = |worker: usize| {
            pin_to_cpu(cpus[worker % cpus.len()]).expect("the thread is pinned");
            work(worker)
        };
        thread::scope(|scope| {
            let spawn = |worker| scope.spawn(move || self.on_worker(worker, || pinned(worker)));
            let threads: Vec<_> = (0..self.workers).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no worker panics"))
                .collect()
        })
    }

    /// Runs one job with a rank on each worker.
    pub fn run<T: Send>(&self, work: impl Fn(&mut Group) -> T + Sync) -> Vec<T> {
        self.on_workers(|rank| {
            work(
                &mut self
                    .join(&self.config("test", rank, self.workers))
                    .expect("the rank joins"),
            )
        })
    }
}

/// Those that any kernel can run. `verbs` needs soft RoCE, and so has tests of its own in a guest.
fn transports() -> impl Iterator<Item = Transport> + Clone {
    let all = Transport::ALL.iter().copied();
    all.filter(|&it| it != Transport::Verbs)
}

impl fmt::Display for Testbed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (engine, protocol) = (self.engine(), self.config.protocol);
        write!(
            f,
            "{protocol}, engine {engine}, transport {}",
            self.transport
        )?;
        (self.leaves.iter()).try_for_each(|(engine, _)| write!(f, ", leaf {engine}"))
    }
}
