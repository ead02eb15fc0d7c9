//! `bench engine`: an engine's payload rate, from memory and over real ports, beside its limits.

mod bare;
mod cores;
mod cpu;
mod dpdk;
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
mod worker;
mod xdp;

use std::sync::Arc;
use std::time::Duration;

use wiresum_dataplane::{Engine, allowed_cpus};

pub use dpdk::generate;
pub use error::Error;
use generator::{Load, Target};
use harness::{Cpus, Harness, Threads};
pub use pattern::Element;
use pattern::Pattern;
pub use report::Report;
use report::{FromMemory, Rounds};

/// The engine and the forwarder take turns, so that a change in the machine's load hits both.
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(400);
/// So do the loops that are fed from memory, of whose rounds the median counts.
const MEMORY_ROUNDS: usize = 5;
const MEMORY_ROUND: Duration = Duration::from_millis(80);
const IDLE_SPAN: Duration = Duration::from_millis(500);

/// Measures `engine` for a few seconds, on the first CPUs that the caller may use: `cores` of them
/// from memory, and over ports one beside the generator's.
pub fn measure(engine: Engine, element: Element, cores: usize) -> Result<Report, Error> {
    let cpus = Cpus::choose()?;
    let allowed = allowed_cpus().map_err(Error::io("list the allowed CPUs"))?;
    let fed = allowed
        .get(..cores)
        .ok_or(Error::TooFewCpus(cores, allowed.len()))?;
    let mut harness = harness(engine, cpus)?;
    let idle_share = harness.idle_share(IDLE_SPAN)?;
    let [mut delivered, mut forwarded] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        let mut round = |target| {
            let stats = harness.round(Load {
                target,
                element,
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
    let (memory, rounds) = (from_memory(engine, element, fed)?, [delivered, forwarded]);
    Ok(Report::new(engine, ports, memory, &rounds, idle_share))
}

fn from_memory(engine: Engine, element: Element, cpus: &[usize]) -> Result<FromMemory, Error> {
    let [pattern, integers] = [element, Element::I32].map(|it| Arc::new(Pattern::new(it)));
    let switches = |pattern: &Arc<Pattern>, cpus: &[&[usize]]| match engine {
        Engine::Xdp => xdp::packets_per_second(pattern, cpus, MEMORY_ROUND),
        _ => memory::packets_per_second(pattern, cpus, MEMORY_ROUND),
    };
    let mut rounds = Vec::new();
    for _ in 0..MEMORY_ROUNDS {
        let job = switches(&pattern, &[cpus])?;
        let unconnected = match cpus.len() {
            1 => job,
            _ => switches(&pattern, &Vec::from_iter(cpus.chunks(1)))?,
        };
        let of_integers = match element {
            Element::I32 => job,
            _ => switches(&integers, &[cpus])?,
        };
        let bare = bare::packets_per_second(&pattern, cpus, MEMORY_ROUND)?;
        rounds.push([job, unconnected, of_integers, bare]);
    }
    let [job, unconnected, integers, bare] = std::array::from_fn(|column| {
        rounds.sort_by(|a, b| a[column].total_cmp(&b[column]));
        rounds[MEMORY_ROUNDS / 2][column]
    });
    let [worker, memcpy] = worker::bytes_per_second(element)?;
    Ok(FromMemory {
        element,
        cores: cpus.len(),
        job,
        unconnected,
        integers,
        bare,
        worker,
        memcpy,
    })
}

fn harness(engine: Engine, cpus: Cpus) -> Result<Box<dyn Harness>, Error> {
    Ok(match engine {
        Engine::Udp => Box::new(loopback::Loopback(Threads::new(cpus, None))),
        Engine::Dpdk => Box::new(dpdk::Memif::new(cpus)?),
        _ => Box::new(veth::Veth::new(engine, cpus)?),
    })
}
