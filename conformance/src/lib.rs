//! A test bed for the tests in `tests/`, which hold every engine and transport to one behaviour
//! over real links. Ranks are threads, each inside its worker's network namespace.

mod cable;

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use wiresum_collective::{Config, Error, Group, Protocol, Transport};
use wiresum_dataplane::{Carrier, Combination, Counters, Engine, Switch, allowed_cpus, pin_to_cpu};
use wiresum_lab::{Host, Layout, Network};
use wiresum_switchml::{Controller, loopback_address};

use cable::Cable;

pub struct Bed {
    pub transport: Transport,
    /// Long, so that a busy machine fails no test that is not about timeouts.
    pub timeout: Duration,
    config: wiresum_dataplane::Config,
    switch: Option<(Arc<AtomicBool>, JoinHandle<Counters>)>,
    controller: Option<Controller>,
    network: Option<Network>,
    cable: Option<Cable>,
    workers: usize,
}

impl Bed {
    /// The `udp` engine on loopback, which needs no privileges.
    pub fn loopback(workers: usize, loss: f64) -> Bed {
        Bed::loopback_in(Protocol::Native, workers, loss)
    }

    pub fn loopback_in(protocol: Protocol, workers: usize, loss: f64) -> Bed {
        let mut config =
            wiresum_dataplane::Config::new(Engine::Udp, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
        (config.protocol, config.loss) = (protocol, loss);
        Bed::start(config, Transport::Udp, None, workers)
    }

    pub fn on(layout: &Layout, engine: Engine, transport: Transport) -> Bed {
        Bed::on_in(Protocol::Native, layout, engine, transport)
    }

    pub fn on_in(protocol: Protocol, layout: &Layout, engine: Engine, transport: Transport) -> Bed {
        let (cable, mut layout) = (Cable::take(), layout.clone());
        layout.single_nic |= cable.is_some();
        let network = Network::build(&layout).expect("the network is built");
        if let Some(cable) = &cable {
            cable.plug_in(&network, layout.mtu);
        }
        let mut config =
            wiresum_dataplane::Config::new(engine, SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 9471));
        config.protocol = protocol;
        match engine {
            Engine::Udp => {}
            // A process has few DPDK ports, so each bed takes the one interface with the address.
            Engine::Dpdk => config.listen.set_ip(network.switch().address()),
            _ => config.interfaces = network.switch().interfaces().to_vec(),
        }
        let mut bed = Bed::start(config, transport, Some(network), layout.workers);
        bed.cable = cable;
        bed
    }

    /// Every engine with every transport on `layout`, or none without privileges.
    pub fn each_on(layout: &Layout) -> impl Iterator<Item = Bed> {
        Bed::each_on_in(Protocol::Native, layout)
    }

    /// Those of them that can speak `protocol`.
    pub fn each_on_in(protocol: Protocol, layout: &Layout) -> impl Iterator<Item = Bed> {
        let engines = Engine::ALL
            .into_iter()
            .filter(|_| wiresum_testkit::privileged());
        let pairs = engines.flat_map(|engine| Carrier::ALL.map(|carrier| (engine, carrier)));
        pairs.filter_map(move |(engine, carrier)| {
            let combination = Combination {
                protocol,
                engine: Some(engine),
                carrier: Some(carrier),
            };
            combination.check().ok()?;
            let transport = carrier
                .name()
                .parse()
                .expect("a carrier names its transport");
            Some(Bed::on_in(protocol, layout, engine, transport))
        })
    }

    /// Loopback, then every engine with every transport.
    pub fn each(workers: usize, loss: f64) -> Vec<Bed> {
        let mut layout = Layout::new(workers);
        layout.loss = loss.to_string().parse().expect("the loss is a fraction");
        [Bed::loopback(workers, loss)]
            .into_iter()
            .chain(Bed::each_on(&layout))
            .collect()
    }

    fn start(
        config: wiresum_dataplane::Config,
        transport: Transport,
        network: Option<Network>,
        workers: usize,
    ) -> Bed {
        let timeout = Duration::from_secs(30);
        let mut bed = Bed {
            transport,
            timeout,
            config,
            switch: None,
            controller: None,
            network,
            cable: None,
            workers,
        };
        bed.start_switch();
        bed
    }

    pub fn start_switch(&mut self) {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let (address, controller, thread) =
            inside(self.network.as_ref().map(Network::switch), || {
                let mut switch = Switch::open(&self.config).expect("the switch opens");
                let address = switch.local_addr();
                let controller = (self.config.protocol == Protocol::SwitchMl).then(|| {
                    Controller::serve((*address.ip(), 0).into(), switch.handle())
                        .expect("the controller listens")
                });
                let thread = thread::spawn(move || {
                    switch.run(&stopped).expect("the switch runs");
                    switch.counters()
                });
                (address, controller, thread)
            });
        self.config.listen = address;
        self.controller = controller;
        self.switch = Some((stop, thread));
    }

    pub fn stop_switch(&mut self) -> Counters {
        self.controller = None;
        let (stop, thread) = self.switch.take().expect("the switch is running");
        stop.store(true, Ordering::Relaxed);
        thread.join().expect("the switch does not panic")
    }

    pub fn engine(&self) -> Engine {
        self.config.engine
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("this bed has namespaces")
    }

    pub fn address(&self) -> SocketAddrV4 {
        let ip = self
            .network
            .as_ref()
            .map_or(Ipv4Addr::LOCALHOST, |network| network.switch().address());
        SocketAddrV4::new(ip, self.config.listen.port())
    }

    pub fn config(&self, job: &str, rank: usize, world_size: usize) -> Config {
        let mut config = Config::new(&self.address().to_string(), job, rank, world_size);
        (config.transport, config.timeout) = (self.transport, self.timeout);
        config.protocol = self.config.protocol;
        config.controller = self.controller().map(|address| address.to_string());
        config
    }

    /// Where a SwitchML switch has its controller.
    pub fn controller(&self) -> Option<SocketAddr> {
        let port = self.controller.as_ref()?.local_addr().port();
        Some((*self.address().ip(), port).into())
    }

    /// Joins from inside a worker. On loopback each SwitchML rank gets an address of its own.
    pub fn join(&self, config: &Config) -> Result<Group, Error> {
        if config.protocol != Protocol::SwitchMl {
            return Group::join(config);
        }
        let source = self
            .network
            .is_none()
            .then(|| loopback_address(self.address(), config.rank));
        wiresum_switchml::join_from(config, source)
    }

    /// Runs `work` on the calling thread's behalf inside one worker.
    pub fn at<T: Send>(&self, worker: usize, work: impl FnOnce() -> T + Send) -> T {
        inside(
            self.network.as_ref().map(|network| network.worker(worker)),
            work,
        )
    }

    /// Runs `work` inside all workers at once, pinned round-robin, and returns their results.
    pub fn on_workers<T: Send>(&self, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
        println!("engine {}, transport {}", self.engine(), self.transport);
        let cpus = allowed_cpus().expect("the CPUs are listed");
        let pinned = |worker: usize| {
            pin_to_cpu(cpus[worker % cpus.len()]).expect("the thread is pinned");
            work(worker)
        };
        thread::scope(|scope| {
            let spawn = |worker| scope.spawn(move || self.at(worker, || pinned(worker)));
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

impl Drop for Bed {
    fn drop(&mut self) {
        if self.switch.is_some() {
            self.stop_switch();
        }
        if let Some(cable) = self.cable.take() {
            cable.give_back(self.network());
        }
    }
}

/// Runs `work` inside `host`, or with none on the calling thread.
pub fn inside<T: Send>(host: Option<&Host>, work: impl FnOnce() -> T + Send) -> T {
    match host {
        Some(host) => host.run(work).expect("the namespace is entered"),
        None => work(),
    }
}

/// Runs a shell line inside `host`, such as an `ip` command, and returns what it printed.
pub fn shell(host: &Host, line: &str) -> String {
    let line = format!("PATH=$PATH:/usr/sbin:/sbin; {line}");
    let output = inside(Some(host), || {
        Command::new("sh").args(["-ec", &line]).output()
    })
    .expect("sh runs");
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Sums a vector that depends on the rank and on `salt`, and checks the result.
pub fn check_sum(
    group: &mut Group,
    len: usize,
    salt: u32,
) -> Result<(), wiresum_collective::Error> {
    let word = |rank: usize, i: usize| {
        (rank as u32 + 1)
            .wrapping_mul(0x9e37_79b9 ^ i as u32)
            .wrapping_add(salt)
    };
    let mut data: Vec<u32> = (0..len).map(|i| word(group.rank(), i)).collect();
    group.allreduce(&mut data, wiresum_collective::Op::Sum)?;
    for (i, sum) in data.into_iter().enumerate() {
        let expected =
            (0..group.world_size()).fold(0_u32, |sum, rank| sum.wrapping_add(word(rank, i)));
        assert_eq!(sum, expected, "element {i} of {len}");
    }
    Ok(())
}

/// Asserts that `result` is an error whose message has every one of `parts`.
#[track_caller]
pub fn assert_error<T: std::fmt::Debug, E: std::fmt::Display>(
    result: Result<T, E>,
    parts: &[&str],
) {
    match result {
        Ok(value) => panic!("expected an error with {parts:?}, got {value:?}"),
        Err(error) => assert!(
            parts.iter().all(|part| error.to_string().contains(part)),
            "{parts:?} is not in: {error}"
        ),
    }
}
