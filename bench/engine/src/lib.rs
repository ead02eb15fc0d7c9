//! `bench engine`: the payload rate of one core, from memory and over real ports.

mod cpu;
mod dpdk;
mod echo;
mod error;
mod feed;
mod frames;
mod generator;
mod harness;
mod loopback;
mod members;
mod memory;
mod pattern;
mod report;
mod veth;
mod xdp;

use std::time::Duration;

use wiresum_dataplane::Engine;

pub use dpdk::generate;
pub use error::Error;
use generator::{Load, Target};
use harness::{Cpus, Harness, Threads};
pub use report::Report;
use report::Rounds;

/// The engine and the forwarder take turns, so that a change in the machine's load hits both.
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(400);
const MEMORY_SPAN: Duration = Duration::from_millis(400);
const IDLE_SPAN: Duration = Duration::from_millis(500);

/// Measures `engine` for a few seconds, on the first two CPUs that the caller may use.
pub fn measure(engine: Engine) -> Result<Report, Error> {
    let cpus = Cpus::choose()?;
    let mut harness = harness(engine, cpus)?;
    let idle_share = harness.idle_share(IDLE_SPAN)?;
    let [mut delivered, mut forwarded] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        let mut round = |target| {
            let stats = harness.round(Load {
                target,
                span: ROUND,
            })?;
            (stats.packets > 0).then_some(stats).ok_or(Error::NoResult)
        };
        let sums = round(Target::Engine)?;
        let window = sums.window;
        delivered.0.push(sums);
        forwarded.0.push(round(Target::Forwarder { window })?);
    }
    let ports = harness.ports();
    drop(harness);
    let memory = match engine {
        Engine::Xdp => xdp::ns_per_packet(MEMORY_SPAN)?,
        _ => memory::ns_per_packet(cpus, MEMORY_SPAN)?,
    };
    let rounds = [delivered, forwarded];
    Ok(Report::new(engine, ports, memory, &rounds, idle_share))
}

fn harness(engine: Engine, cpus: Cpus) -> Result<Box<dyn Harness>, Error> {
    Ok(match engine {
        Engine::Udp => Box::new(loopback::Loopback(Threads::new(cpus, None))),
        Engine::Dpdk => Box::new(dpdk::Memif::new(cpus)?),
        _ => Box::new(veth::Veth::new(engine, cpus)?),
    })
}
