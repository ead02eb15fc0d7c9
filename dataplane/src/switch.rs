//! The switch's loop: datagrams to the engine or the registry, and the registry's clock.

use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use wiresum_netio::{Idler, Inbox, Server, random_bytes, sleep_until_readable};
use wiresum_protocol::switch::{Counters, Notice, Registry, TICK};
use wiresum_protocol::wire::control::Fault;
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{Shape, Time};

use crate::engine::{self, Running};
use crate::loss::{Loss, Lossy};
use crate::{Config, Engine, Error};

/// A switch that is ready to [`run`](Switch::run). XDP programs stay attached until it is dropped.
pub struct Switch {
    server: Server,
    inbox: Inbox,
    engine: Box<dyn Running>,
    registry: Registry,
    loss: Loss,
    origin: Instant,
}

impl Switch {
    /// Binds and attaches in the calling thread's network namespace, where it must also run.
    pub fn open(config: &Config) -> Result<Switch, Error> {
        let (engine, loss) = (config.engine, config.loss);
        if !(0.0..1.0).contains(&loss) || (loss > 0.0 && engine != Engine::Udp) {
            return Err(Error::Loss { engine, loss });
        }
        let address = config.listen;
        let server = Server::bind(address).map_err(|source| Error::Listen { address, source })?;
        Ok(Switch {
            engine: engine::start(config, &server)?,
            server,
            inbox: Inbox::default(),
            registry: Registry::new(Time::ZERO, random_bytes().map_err(Error::Random)?),
            loss: Loss::new(loss),
            origin: Instant::now(),
        })
    }

    pub fn local_addr(&self) -> SocketAddrV4 {
        self.server.address()
    }

    /// What has become of the packets so far.
    pub fn counters(&self) -> Counters {
        let mut counters = self.engine.counters();
        counters += self.registry.counters();
        counters
    }

    /// Serves until `stop` is set, which it notices within 20 ms.
    pub fn run(&mut self, stop: &AtomicBool) -> Result<(), Error> {
        let mut idler = Idler::default();
        let mut polling = false;
        let mut next_tick = Instant::now();
        while !stop.load(Ordering::Relaxed) {
            let now = Instant::now();
            if now >= next_tick {
                self.registry
                    .tick(now - self.origin, self.engine.dataplane());
                self.log_notices();
                next_tick = now + TICK;
            }
            self.server.receive(&mut self.inbox);
            if self.serve_burst(now - self.origin) {
                idler.reset(now);
                polling = self.engine.adds_behind_socket();
            } else if !polling || idler.pause(now) {
                polling = false;
                sleep_until_readable(&[&self.server], next_tick - now);
            }
        }
        self.log_notices();
        Ok(())
    }

    /// Returns whether there were data packets, after which more are likely soon.
    fn serve_burst(&mut self, now: Time) -> bool {
        let mut data = false;
        for (from, datagram) in self.inbox.iter() {
            if self.loss.strikes() {
                continue;
            }
            let mut out = Lossy(&mut self.server, &mut self.loss);
            if is_control(datagram) {
                self.registry
                    .handle(now, from, datagram, self.engine.dataplane(), &mut out);
            } else {
                self.engine.handle(from, datagram, &mut out);
                data = true;
            }
        }
        self.server.flush();
        data
    }

    fn log_notices(&mut self) {
        for notice in self.registry.take_notices() {
            match notice {
                Notice::Started {
                    name,
                    shape:
                        Shape {
                            ranks,
                            window,
                            payload,
                        },
                } => {
                    tracing::info!(
                        "job {name:?} started: {ranks} ranks, {window} packets of {payload} bytes in flight"
                    );
                }
                Notice::Ended {
                    name,
                    fault: Some(Fault::Silent { rank, .. }),
                } => {
                    tracing::info!("job {name:?} ended: rank {rank} fell silent");
                }
                Notice::Ended {
                    name,
                    fault: Some(Fault::Mismatch { .. }),
                } => {
                    tracing::info!("job {name:?} ended: its ranks made different calls");
                }
                Notice::Ended { name, .. } => tracing::info!("job {name:?} ended"),
            }
        }
    }
}
