//! What the benchmark needs of each kind of engine, and the threads that most kinds run on.

use std::net::SocketAddrV4;
use std::time::Duration;
use std::{panic, thread};

use wiresum_dataplane::{Switch, allowed_cpus};
use wiresum_lab::{Binding, Network};

use crate::Error;
use crate::generator::{Load, RoundStats};

/// An engine, a plain forwarder of its kind, and the ports that both use.
pub(crate) trait Harness {
    /// The kind of the ports, for the report.
    fn ports(&self) -> &'static str;

    /// Runs the generator against the load's target.
    fn round(&mut self, load: Load) -> Result<RoundStats, Error>;

    /// The share of a core that the engine uses with no job, over `span`.
    fn idle_share(&mut self, span: Duration) -> Result<f64, Error>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpus {
    /// The forwarder's too.
    pub(crate) engine: usize,
    pub(crate) generator: usize,
}

impl Cpus {
    pub(crate) fn choose() -> Result<Cpus, Error> {
        match allowed_cpus().map_err(Error::io("list the allowed CPUs"))?[..] {
            [generator, engine, ..] => Ok(Cpus { engine, generator }),
            _ => Err(Error::OneCpu),
        }
    }
}

/// Where the two ends run, for the kinds of engine that share a process with the generator.
pub(crate) struct Threads {
    server: Binding,
    generator: Binding,
}

impl Threads {
    pub(crate) fn new(cpus: Cpus, network: Option<&Network>) -> Threads {
        Threads {
            server: Binding {
                host: network.map(|network| network.switch().clone()),
                cpu: Some(cpus.engine),
            },
            generator: Binding {
                host: network.map(|network| network.worker(0).clone()),
                cpu: Some(cpus.generator),
            },
        }
    }

    /// Runs `generate` against a switch that lasts as long.
    pub(crate) fn with_switch<T: Send>(
        &self,
        open: impl FnOnce() -> Result<Switch, wiresum_dataplane::Error> + Send,
        generate: impl FnOnce(SocketAddrV4) -> Result<T, Error> + Send,
    ) -> Result<T, Error> {
        let switch = self.server.start_switch(open)?;
        let address = switch.local_addr();
        let outcome = run_at(&self.generator, || generate(address), None::<fn()>);
        switch.stop()?;
        outcome
    }

    /// Runs `serve` in the switch's place. It opens a forwarder, and calls [`Threads::forward`].
    pub(crate) fn with_forwarder(
        &self,
        serve: impl FnOnce() -> Result<RoundStats, Error> + Send,
    ) -> Result<RoundStats, Error> {
        run_at(&self.server, serve, None::<fn()>)
    }

    /// Repeats `step` on the calling thread for as long as `generate` runs.
    pub(crate) fn forward(
        &self,
        step: impl FnMut(),
        generate: impl FnOnce() -> Result<RoundStats, Error> + Send,
    ) -> Result<RoundStats, Error> {
        run_at(&self.generator, generate, Some(step))
    }
}

fn run_at<T: Send>(
    binding: &Binding,
    work: impl FnOnce() -> Result<T, Error> + Send,
    mut meanwhile: Option<impl FnMut()>,
) -> Result<T, Error> {
    thread::scope(|scope| {
        let thread = scope.spawn(|| binding.apply().map(|()| work())?);
        while let Some(step) = meanwhile.as_mut().filter(|_| !thread.is_finished()) {
            step();
        }
        thread.join().unwrap_or_else(|it| panic::resume_unwind(it))
    })
}
