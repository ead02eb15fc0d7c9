//! The event loop that joins the processes, the network and the switch.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use fastrand::Rng;
use wiresum_protocol::switch::{Counters, Peer, TICK};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::frame::IP_UDP_LEN;
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{Nonce, Time};

use crate::agenda::Agenda;
use crate::judge;
use crate::oracle::Oracle;
use crate::process::{Process, Sent, Socket};
use crate::report::Report;
use crate::scenario::Scenario;
use crate::switch::Switch;

/// A process's socket. Processes are numbered across all runs.
#[derive(Clone, Copy, Hash)]
struct Address {
    process: usize,
    socket: Socket,
}

impl Address {
    const FIRST_HOST: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
    const DATA_PORT: u16 = 4000;

    fn peer(self) -> Peer {
        let host = Ipv4Addr::from_bits(Self::FIRST_HOST + self.process as u32);
        Peer {
            remote: SocketAddrV4::new(host, Self::DATA_PORT + self.socket as u16),
            local: Ipv4Addr::new(10, 255, 255, 254),
        }
    }

    fn of(peer: Peer) -> Address {
        Address {
            process: (peer.remote.ip().to_bits() - Self::FIRST_HOST) as usize,
            socket: match peer.remote.port() {
                Self::DATA_PORT => Socket::Data,
                _ => Socket::Lease,
            },
        }
    }
}

#[derive(Clone, Copy, Hash)]
enum Route {
    From(Address),
    To(Address),
}

enum Event {
    Arrival(Route, Vec<u8>),
    Wake(usize),
    Kill(usize),
    Tick,
    SwitchDies,
    SwitchStarts,
}

struct Host<'a> {
    run: usize,
    process: Process<'a>,
    /// The time of the one `Wake` on the agenda that still counts.
    alarm: Option<Time>,
}

pub(crate) struct World<'a> {
    scenario: &'a Scenario,
    now: Time,
    rng: Rng,
    agenda: Agenda<Event>,
    hosts: Vec<Host<'a>>,
    oracles: Vec<Oracle>,
    switch: Option<Switch>,
    /// Of the switches that have died.
    counters: Counters,
    trace: DefaultHasher,
    /// When the last packet that was sent so far arrives.
    quiet_at: Time,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> World<'a> {
        let mut world = World {
            scenario,
            now: Time::ZERO,
            rng: Rng::with_seed(scenario.seed),
            agenda: Agenda::new(),
            hosts: Vec::new(),
            oracles: Vec::new(),
            switch: None,
            counters: Counters::default(),
            trace: DefaultHasher::new(),
            quiet_at: Time::ZERO,
        };
        world.agenda.schedule(Time::ZERO, Event::SwitchStarts);
        world.agenda.schedule(TICK, Event::Tick);
        for outage in &scenario.outages {
            world.agenda.schedule(outage.from, Event::SwitchDies);
            world.agenda.schedule(outage.until, Event::SwitchStarts);
        }
        (0..scenario.runs.len()).for_each(|run| world.launch(run));
        world
    }

    fn launch(&mut self, index: usize) {
        let run = &self.scenario.runs[index];
        self.oracles.push(Oracle::new(run, self.rng.u64(..)));
        for plan in &run.plans {
            let host = self.hosts.len();
            self.hosts.push(Host {
                run: index,
                process: Process::new(&run.name, plan, Nonce(self.rng.u64(..))),
                alarm: None,
            });
            self.set_alarm(host, plan.starts_at);
            if let Some(at) = plan.killed_at {
                self.agenda.schedule(at, Event::Kill(host));
            }
        }
    }

    /// Runs until every process has exited and the switch has let go of their jobs.
    pub fn run(mut self) -> Result<Report, String> {
        let deadline = judge::deadline(self.scenario);
        while let Some(host) = self.hosts.iter().find(|host| !host.process.has_exited()) {
            if self.now > deadline {
                let name = self.name(host);
                return Err(format!("{name} still runs after {deadline:?}"));
            }
            self.run_until(self.now + TICK)?;
        }
        let exited_at = self.now;
        let linger = judge::linger(self.scenario);
        while self.now < self.quiet_at || !self.switch.as_ref().is_none_or(Switch::is_empty) {
            if self.now > exited_at.max(self.quiet_at) + linger {
                return Err(format!("the switch still holds a job at {:?}", self.now));
            }
            self.run_until(self.now + TICK)?;
        }
        Ok(self.report())
    }

    fn run_until(&mut self, end: Time) -> Result<(), String> {
        while self.now < end
            && let Some((now, event)) = self.agenda.pop()
        {
            self.now = now;
            self.handle(event)?;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        let now = self.now;
        match event {
            Event::Arrival(route, datagram) => self.arrive(route, datagram),
            Event::Wake(host) => return self.wake(host),
            Event::Kill(host) => self.hosts[host].process.kill(now),
            Event::Tick => {
                self.switch.iter_mut().for_each(|switch| switch.tick(now));
                self.agenda.schedule(now + TICK, Event::Tick);
            }
            Event::SwitchDies => self.stop_switch(),
            Event::SwitchStarts => {
                self.stop_switch();
                self.switch = Some(Switch::new(now, self.scenario.max_payload, &mut self.rng));
            }
        }
        Ok(())
    }

    fn stop_switch(&mut self) {
        if let Some(switch) = self.switch.take() {
            self.counters += switch.counters();
        }
    }

    fn arrive(&mut self, route: Route, datagram: Vec<u8>) {
        (self.now, route, &datagram).hash(&mut self.trace);
        match (route, &mut self.switch) {
            (Route::From(sender), Some(switch)) => {
                for (peer, reply) in switch.handle(self.now, sender.peer(), &datagram) {
                    self.send(Route::To(Address::of(peer)), reply);
                }
            }
            (Route::From(_), None) => {}
            (Route::To(Address { process, socket }), _) => {
                self.hosts[process]
                    .process
                    .receive(self.now, socket, datagram);
                self.set_alarm(process, self.now);
            }
        }
    }

    fn set_alarm(&mut self, host: usize, at: Time) {
        if self.hosts[host].alarm.is_none_or(|alarm| at < alarm) {
            self.hosts[host].alarm = Some(at);
            self.agenda.schedule(at, Event::Wake(host));
        }
    }

    fn wake(&mut self, process: usize) -> Result<(), String> {
        let (now, host, mut sent) = (self.now, &mut self.hosts[process], Sent::default());
        if host.alarm.take_if(|alarm| *alarm == now).is_none() {
            return Ok(());
        }
        let woken = host
            .process
            .wake(now, &mut self.oracles[host.run], &mut sent);
        let host = &self.hosts[process];
        woken.map_err(|why| format!("{} got a wrong result for {why}", self.name(host)))?;
        match host.process.deadline(now) {
            Some(at) if at <= now => return Err(format!("{} spins", self.name(host))),
            Some(at) => self.set_alarm(process, at),
            None => {}
        }
        for (socket, datagrams) in [(Socket::Data, sent.data), (Socket::Lease, sent.lease)] {
            for datagram in datagrams {
                self.send(Route::From(Address { process, socket }), datagram);
            }
        }
        Ok(())
    }

    fn send(&mut self, route: Route, mut datagram: Vec<u8>) {
        let (Route::From(address) | Route::To(address)) = route;
        let Process { mtu, lag, .. } = self.hosts[address.process].process;
        if IP_UDP_LEN + datagram.len() > mtu {
            return;
        }
        let weather = match self.scenario.heals_at {
            Some(at) if at <= self.now => self.scenario.weather.healed(),
            _ => self.scenario.weather,
        };
        if self.rng.f64() < weather.corruption && !is_control(&datagram) {
            datagram
                .iter_mut()
                .skip(HEADER_LEN)
                .take(1)
                .for_each(|byte| *byte ^= 1);
        }
        let mut delays = weather.delays(&mut self.rng).map(|delay| delay + lag);
        if let Some(first) = delays.next() {
            delays.for_each(|delay| self.carry(delay, route, datagram.clone()));
            self.carry(first, route, datagram);
        }
    }

    fn carry(&mut self, delay: Duration, route: Route, datagram: Vec<u8>) {
        self.quiet_at = self.quiet_at.max(self.now + delay);
        self.agenda
            .schedule(self.now + delay, Event::Arrival(route, datagram));
    }

    fn name(&self, host: &Host) -> String {
        format!("rank {} of run {}", host.process.outcome.rank, host.run)
    }

    fn report(mut self) -> Report {
        self.stop_switch();
        let mut runs = vec![Vec::new(); self.scenario.runs.len()];
        for host in self.hosts {
            runs[host.run].push(host.process.outcome);
        }
        Report {
            runs,
            counters: self.counters,
            trace: self.trace.finish(),
        }
    }
}
