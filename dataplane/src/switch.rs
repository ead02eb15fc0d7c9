//! A switch from start to stop: its threads, its log, and the handle through which it is watched.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use wiresum_netio::{FramePorts, random_bytes, read_key, resolve};
use wiresum_protocol::switch::{Control, Counters, Enrolment, Notice, Peer, Policy, Rejection};
use wiresum_protocol::wire::control::Fault;
use wiresum_protocol::wire::status::Status;
use wiresum_protocol::{Combination, MAX_JOBS, Protocol, Shape, Time};

use crate::engine::monitor::Monitor;
use crate::engine::{self, OpenEngine};
use crate::poller::{ControlPlane, Poller, SwitchState};
use crate::switchml::{self, Controller, SessionInfo, SwitchAddress};
use crate::{Config, Engine, Error};

/// How often the calling thread looks for a reason to stop.
const WATCH: Duration = Duration::from_millis(50);

/// A switch that is ready to [`run`](Switch::run). XDP programs stay attached until it is dropped.
pub struct Switch {
    address: SocketAddrV4,
    controller: Option<Controller>,
    pollers: Vec<Poller>,
    handle: Handle,
    monitor: Monitor,
}

/// A running switch, for other threads.
#[derive(Clone)]
pub struct Handle(Arc<SwitchState>, SwitchAddress);

impl Handle {
    pub fn status(&self) -> Status {
        let control_plane = self.0.control_plane();
        control_plane
            .control
            .status(self.0.origin.elapsed(), &*control_plane.dataplane)
    }

    /// Adds a worker to the session of a SwitchML switch. Call it in the switch's network namespace.
    pub fn enrol(&self, worker: &Enrolment) -> Result<SessionInfo, Rejection> {
        switchml::enrol(&self.0, self.1, worker)
    }

    /// Refuses new jobs. [`Switch::run`] returns when the last has ended.
    pub fn drain(&self) {
        self.0.control_plane().control.drain();
    }
}

impl Switch {
    /// Binds and attaches in the calling thread's network namespace, where it must also run.
    pub fn open(config: &Config) -> Result<Switch, Error> {
        Switch::assemble(config, engine::start)
    }

    /// A switch with one unpinned thread on the caller's ports, for measuring the frame loop.
    pub fn on_ports(
        address: SocketAddrV4,
        ports: impl FramePorts + 'static,
    ) -> Result<Switch, Error> {
        let config = Config::new(Engine::AfXdp, address);
        Switch::assemble(&config, |_| Ok(engine::bare::start(address, ports)))
    }

    fn assemble(
        config: &Config,
        start: impl FnOnce(&Config) -> Result<OpenEngine, Error>,
    ) -> Result<Switch, Error> {
        let policy = policy(config)?;
        let OpenEngine {
            address,
            mac,
            dataplane,
            pollers,
            interfaces,
            ports,
        } = start(config)?;
        let (monitor, dataplane) = Monitor::start(*address.ip(), interfaces, ports, dataplane)?;
        let control = match config.protocol {
            Protocol::SwitchMl => Control::switchml(Time::ZERO, policy.secret),
            _ => Control::new(Time::ZERO, policy),
        };
        let core = SwitchState::new(
            ControlPlane { control, dataplane },
            config.spin,
            pollers.len(),
        );
        let (engine, listen) = (config.engine, *address.ip());
        let handle = Handle(
            Arc::new(core),
            SwitchAddress {
                engine,
                listen,
                mac,
            },
        );
        let controller = config.controller.map(|address| {
            Controller::serve(address, handle.clone())
                .map_err(|source| Error::Controller { address, source })
        });
        Ok(Switch {
            address,
            controller: controller.transpose()?,
            pollers,
            handle,
            monitor,
        })
    }

    pub fn local_addr(&self) -> SocketAddrV4 {
        self.address
    }

    pub fn controller_addr(&self) -> Option<SocketAddr> {
        self.controller.as_ref().map(Controller::local_addr)
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// What has become of the packets so far.
    pub fn counters(&self) -> Counters {
        let control_plane = self.handle.0.control_plane();
        control_plane.control.counters(&*control_plane.dataplane)
    }

    /// Serves until `stop` is set or it has drained, which it notices within 0.1 s, or with
    /// dozens of idle threads within a second.
    pub fn run(&mut self, stop: &AtomicBool) -> Result<(), Error> {
        let core = &*self.handle.0;
        core.stopping.store(false, Ordering::Relaxed);
        thread::scope(|scope| {
            let mut threads = Vec::new();
            let started = self
                .pollers
                .iter_mut()
                .enumerate()
                .try_for_each(|(index, poller)| {
                    let builder = thread::Builder::new().name(format!("poller-{index}"));
                    let thread = builder.spawn_scoped(scope, move || poller.run(core, index == 0));
                    thread
                        .map(|thread| threads.push(thread))
                        .map_err(Error::Thread)
                });
            let must_stop = || {
                stop.load(Ordering::Relaxed) || threads.iter().any(|thread| thread.is_finished())
            };
            let watched = started.and_then(|()| watch(core, &mut self.monitor, must_stop));
            core.stopping.store(true, Ordering::Relaxed);
            let ends = threads.into_iter().map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            let outcome = ends.fold(watched, Result::and);
            self.monitor.count_losses();
            outcome
        })
    }
}

fn policy(config: &Config) -> Result<Policy, Error> {
    let Config {
        engine,
        loss,
        max_jobs,
        ..
    } = *config;
    let combination = Combination {
        protocol: config.protocol,
        engine: Some(engine),
        carrier: None,
    };
    combination.check().map_err(Error::Invalid)?;
    if config.protocol == Protocol::SwitchMl {
        switchml::check(config)?;
    } else if config.protocol == Protocol::Roce {
        engine::roce::check(config)?;
    }
    if !(0.0..1.0).contains(&loss) || (loss > 0.0 && engine != Engine::Udp) {
        return Err(Error::Loss { engine, loss });
    }
    if !(1..=MAX_JOBS).contains(&max_jobs) {
        return Err(Error::Invalid(format!(
            "a switch holds 1 to {MAX_JOBS} jobs, not {max_jobs}"
        )));
    }
    let upstream = config
        .upstream
        .as_deref()
        .map(resolve)
        .transpose()
        .map_err(|error| match error.is_usage() {
            true => Error::Invalid(format!("--upstream: {error}")),
            false => Error::device(error),
        })?;
    if upstream == Some(config.listen) {
        return Err(Error::Invalid(
            "--upstream names this switch itself".to_owned(),
        ));
    }
    Ok(Policy {
        secret: random_bytes().map_err(Error::Random)?,
        key: config
            .key_file
            .as_deref()
            .map(read_key)
            .transpose()
            .map_err(Error::Invalid)?,
        max_jobs,
        upstream: upstream.map(|remote| Peer::new(remote, *config.listen.ip())),
    })
}

/// Logging happens here, so that a slow reader of the log never holds a packet up.
fn watch(
    core: &SwitchState,
    monitor: &mut Monitor,
    must_stop: impl Fn() -> bool,
) -> Result<(), Error> {
    loop {
        let mut control_plane = core.control_plane();
        let (notices, drained) = (
            control_plane.control.take_notices(),
            control_plane.control.is_drained(),
        );
        drop(control_plane);
        notices.into_iter().for_each(log);
        if drained || must_stop() {
            return Ok(());
        }
        monitor.poll()?;
        thread::sleep(WATCH);
    }
}

fn log(notice: Notice) {
    match notice {
        Notice::Started {
            name,
            shape:
                Shape {
                    ranks,
                    window,
                    payload,
                },
            payload_limit,
        } => {
            let why = payload_limit.map(|limit| format!("; no larger, as {limit}"));
            let why = why.unwrap_or_default();
            tracing::info!(
                "job {name:?} started: {ranks} ranks, {window} packets of {payload} bytes in flight{why}"
            );
        }
        Notice::BatchesEnded { peer, arrival } => {
            tracing::info!("datagrams to {peer} go singly: {arrival}")
        }
        Notice::Enrolled { name, ranks } => tracing::info!("job {name:?} started: {ranks} ranks"),
        Notice::Ended { name, fault } => match fault {
            Some(Fault::Silent { rank, .. }) => {
                tracing::info!("job {name:?} ended: rank {rank} fell silent")
            }
            Some(Fault::Mismatch { .. }) => {
                tracing::info!("job {name:?} ended: its ranks made different calls")
            }
            _ => tracing::info!("job {name:?} ended"),
        },
        Notice::UpstreamAnswers { payload } => {
            tracing::info!("the switch upstream answers, and takes {payload} bytes a packet")
        }
        Notice::UpstreamSilent => {
            tracing::warn!("the switch upstream does not answer; no job can start until it does")
        }
    }
}
