//! One round on real links: a network, a switch that is killed once, and a series of jobs.

use std::fmt;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use fastrand::Rng;
use wiresum_collective::Transport;
use wiresum_dataplane::Engine;
use wiresum_lab::{BitFlipper, Checksums, Damage, FaultInjector, Layout, Network};

use crate::child::TIMEOUT;
use crate::job::{Expected, JobRanks};
use crate::report::Totals;
use crate::switch::{Switch, SwitchConfig};
use crate::{Error, memory, rank};

/// The probability that a frame is lost, delayed or copied: in the long job, and in all others.
const LOW_FAULT_RATE: f64 = 0.0005;
const HIGH_FAULT_RATE: f64 = 0.08;
/// Of the frames that come to the middlebox, so that a batch has both kinds.
const DAMAGED_SHARE: f64 = 0.5;
/// The ranks' timeout in a job where it has to run out.
const VICTIMS_TIMEOUT: Duration = Duration::from_secs(2);
/// The long job takes as long as this many short ones.
const SHORT_JOBS: u32 = 40;
const PORT: u16 = 9471;

pub(crate) struct Round {
    seed: u64,
    engine: Engine,
    transport: Transport,
    layout: Layout,
    checksums: Checksums,
    job_time: Duration,
}

impl Round {
    pub fn from_seed(seed: u64, engine: Engine, job_time: Duration) -> Round {
        let mut rng = Rng::with_seed(seed).fork();
        let mut layout = Layout::new([2, 2, 2, 3, 3, 4, 5, 8][rng.usize(..8)]);
        layout.single_nic = true;
        layout.mtu = [576, 576, 1500, 3000][rng.usize(..4)];
        layout.queues = rng.usize(1..=2);
        Round {
            seed,
            engine,
            transport: [Transport::AfXdp, Transport::Udp, Transport::Udp][usize::from(rng.u8(..3))],
            layout,
            checksums: [Checksums::Left, Checksums::Recomputed][usize::from(rng.u8(..4) > 0)],
            job_time,
        }
    }

    pub fn in_context(&self, error: Error) -> Error {
        let (seed, engine, seconds) = (self.seed, self.engine, self.job_time.as_secs_f64());
        let options =
            format!("--runs 0 --sums 1 --engine {engine} --seed {seed} --job-seconds {seconds}");
        error.found_in(self.to_string(), options)
    }

    pub fn run(&self) -> Result<Totals, Error> {
        let start = Instant::now();
        let network = Network::build(&self.layout)?;
        let switch_config = SwitchConfig {
            engine: self.engine.to_string(),
            listen: SocketAddrV4::new(network.switch().address(), PORT),
            pin: self.layout.queues > 1,
        };
        let damage = Damage {
            seed: self.seed,
            probability: DAMAGED_SHARE,
            checksums: self.checksums,
        };
        let mut runner = RoundRunner {
            round: self,
            network: &network,
            faults: FaultInjector::install(&network)?,
            flipper: BitFlipper::install(&network, damage)?,
            switch: Switch::start(network.switch(), &switch_config, Error::NoEngine)?,
            switch_config,
            rng: Rng::with_seed(self.seed),
            totals: Totals::default(),
        };
        runner.run()?;
        runner.totals.rounds = 1;
        runner.totals.seconds = start.elapsed().as_secs_f64();
        Ok(runner.totals)
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layout { workers, mtu, .. } = self.layout;
        let transport = self.transport;
        let queues = ["one queue", "two queues"][self.layout.queues - 1];
        let checksums = match self.checksums {
            Checksums::Left => "left",
            Checksums::Recomputed => "recomputed",
        };
        write!(
            f,
            "round {} ({} engine, {workers} {transport} ranks, MTU {mtu}, {queues}, \
             UDP checksums {checksums})",
            self.seed, self.engine
        )
    }
}

/// A round while it runs.
struct RoundRunner<'a> {
    round: &'a Round,
    network: &'a Network,
    faults: FaultInjector<'a>,
    flipper: BitFlipper,
    switch: Switch,
    switch_config: SwitchConfig,
    rng: Rng,
    totals: Totals,
}

impl RoundRunner<'_> {
    /// Each job starts as soon as the last has ended, among its late packets.
    fn run(&mut self) -> Result<(), Error> {
        self.set_fault_rate(HIGH_FAULT_RATE)?;
        self.finish_short_job()?;
        let before = self.switch.read_when_idle()?.footprint;
        self.kill_one_rank()?;
        self.kill_all_ranks()?;
        self.finish_short_job()?;
        self.finish_long_job()?;
        let after = self.switch.read_when_idle()?.footprint;
        self.totals.switch_growth_bytes = memory::growth("the idle switch", &[before, after])?;
        self.restart_switch()?;
        self.finish_short_job()?;
        self.totals.answers.count(&self.switch.kill()?);
        self.totals
            .faults
            .count(self.faults.counts()?, self.flipper.counts());
        Ok(())
    }

    /// Damage is as common as each of the other four faults.
    fn set_fault_rate(&self, rate: f64) -> Result<(), Error> {
        self.faults.set_probability(rate)?;
        Ok(self.flipper.set_share(rate / 4.0 / DAMAGED_SHARE)?)
    }

    fn start_job(&mut self, time: Option<Duration>, timeout: Duration) -> Result<JobRanks, Error> {
        let config = rank::RankConfig {
            switch: self.switch_config.listen.to_string(),
            rank: 0,
            ranks: self.round.layout.workers,
            transport: self.round.transport.to_string(),
            timeout,
            seed: self.rng.u64(..),
            time,
            warms_up: time == Some(self.round.job_time),
        };
        JobRanks::start(self.network, &config)
    }

    /// A job in full flow, with no end of its own.
    fn start_victim(&mut self) -> Result<JobRanks, Error> {
        let mut job = self.start_job(None, VICTIMS_TIMEOUT)?;
        job.run_for((self.round.job_time / SHORT_JOBS).mul_f64(self.rng.f64()))?;
        Ok(job)
    }

    fn wait_for(&mut self, job: &mut JobRanks) -> Result<u64, Error> {
        let totals = job.wait()?;
        self.totals.merge(&totals);
        Ok(totals.sums)
    }

    fn finish_short_job(&mut self) -> Result<(), Error> {
        let mut job = self.start_job(Some(self.round.job_time / SHORT_JOBS), TIMEOUT)?;
        self.wait_for(&mut job).map(drop)
    }

    /// It is alone on the switch, so both must count the same sums.
    fn finish_long_job(&mut self) -> Result<(), Error> {
        let before = self.switch.read_when_idle()?.counters().completed();
        self.set_fault_rate(LOW_FAULT_RATE)?;
        let mut job = self.start_job(Some(self.round.job_time), TIMEOUT)?;
        let checked = self.wait_for(&mut job)?;
        self.set_fault_rate(HIGH_FAULT_RATE)?;
        self.totals.rank_growth_bytes = job.growth()?;
        match self.switch.read_when_idle()?.counters().completed() - before {
            completed if completed == checked => Ok(()),
            completed => Err(Error::Misbehaved(format!(
                "the ranks checked {checked} sums, and the switch completed {completed}"
            ))),
        }
    }

    fn kill_one_rank(&mut self) -> Result<(), Error> {
        let mut job = self.start_victim()?;
        let victim = self.rng.usize(..self.round.layout.workers);
        job.kill(victim);
        job.expected = Expected::RankFailure(victim);
        self.totals.faults.killed_ranks += 1;
        self.wait_for(&mut job).map(drop)
    }

    /// The switch still holds this job when the next comes under its name.
    fn kill_all_ranks(&mut self) -> Result<(), Error> {
        let mut job = self.start_victim()?;
        for rank in 0..self.round.layout.workers {
            job.kill(rank);
            self.totals.faults.killed_ranks += 1;
        }
        self.wait_for(&mut job).map(drop)
    }

    /// The new switch starts while the ranks still send, or after they have given up.
    fn restart_switch(&mut self) -> Result<(), Error> {
        let mut job = self.start_victim()?;
        self.totals.answers.count(&self.switch.kill()?);
        job.expected = Expected::SwitchFailure;
        if self.rng.u8(..4) == 0 {
            job.wait()?;
        }
        let refused = |why| Error::Misbehaved(format!("the switch did not start again: {why}"));
        self.switch = Switch::start(self.network.switch(), &self.switch_config, refused)?;
        self.totals.faults.switch_restarts += 1;
        self.wait_for(&mut job).map(drop)
    }
}
