//! The benchmark as one rank of a job sees it.

use std::path::Path;

use wiresum_bench_common::files;
use wiresum_collective::{Config, Group};

use crate::baseline::coprocess::Coprocess;
use crate::baseline::echo::{self, PacketLimits};
use crate::baseline::{self, runner::Runner};
use crate::communicator::Communicator;
use crate::locality::{self, Locality};
use crate::machine::{HostInfo, Machine};
use crate::measure::measure;
use crate::report::files::Files;
use crate::series;
use crate::system::SystemUnderTest;
use crate::workload::Workload;
use crate::{Error, Report, Settings};

/// Measures as one rank of a job on a running switch. Rank 0 gets the report.
pub fn as_rank(config: &Config, settings: &Settings) -> Result<Option<Report>, Error> {
    settings.check(1)?;
    for baseline in settings.baselines() {
        baseline::check_for_rank(baseline, config, settings)?;
    }
    let comm = &mut Communicator::join(config)?;
    check_same_options(comm, settings)?;
    let files = comm.agree(match config.rank {
        0 => Files::check(settings),
        _ => Ok(Files::default()),
    })?;
    let (hosts, oversubscribed) = locality::survey(&mut comm.group)?;
    let locality = Locality::find(config, oversubscribed);

    let mut machine = Machine::timing(settings);
    machine.add_ranks(&comm.gather(&HostInfo::here())?);
    machine.set("hosts", hosts);
    machine.set("launcher", wiresum_collective::launcher());
    // The kernel's route says nothing of a port that the EAL's arguments name.
    if let (Ok(locality), []) = (&locality, &config.eal_args[..]) {
        machine.set("mtu", locality.interface.mtu().ok());
    }

    let mut ours = settings.empty_series();
    let mut baselines = Vec::new();
    if !settings.baselines.is_empty() {
        let locality = comm.agree(locality)?;
        for baseline in settings.baselines() {
            let runner = comm.agree(baseline::prepare_for_rank(baseline, settings))?;
            runner.describe(&mut machine);
            let coprocess = Coprocess::start(baseline, runner, &locality, comm)?;
            baselines.push((coprocess, settings.empty_series()));
        }
    }
    for workload in Workload::rounds(settings) {
        for (series, times) in ours.iter_mut().zip(measure(&mut comm.group, &workload)?) {
            series.record(times);
        }
        for (coprocess, all) in &mut baselines {
            coprocess.round(comm, &workload, all)?;
        }
    }
    for (coprocess, _) in &mut baselines {
        coprocess.finish(comm)?;
    }
    if config.rank != 0 {
        return Ok(None);
    }

    let sut = SystemUnderTest {
        system: SystemUnderTest::OURS,
        engine: comm.group.engine().into(),
        transport: comm.group.transport().to_string(),
        protocol: config.protocol.name(),
        algorithm: None,
        replaces: None,
        channels: config.channels.map(usize::from),
        threads: Some(config.threads).filter(|&threads| threads > 1),
        workers: config.world_size,
        oversubscribed,
    };
    let theirs = baselines.iter().map(|(coprocess, all)| {
        let runner: &dyn Runner = &*coprocess.runner;
        (runner, all.clone())
    });
    let mut report = Report::new(machine, files);
    report.add_all(settings, &sut, &ours, &Vec::from_iter(theirs));
    Ok(Some(report))
}

/// Ranks with other options would wait for one another's baselines.
fn check_same_options(comm: &mut Communicator, settings: &Settings) -> Result<(), Error> {
    let baselines = Vec::from_iter(settings.baselines().map(|baseline| baseline.name()));
    let options = [
        ("--sizes", format!("{:?}", settings.sizes)),
        ("--type", settings.element.to_string()),
        ("--precision", settings.block.to_string()),
        ("--iterations", format!("{:?}", settings.iterations)),
        ("--warm-up", settings.warm_up.as_nanos().to_string()),
        ("--repeats", settings.repeats.to_string()),
        ("--baseline", baselines.join(",")),
    ];
    for (option, value) in options {
        let all = comm.gather(&value)?;
        if let Some(rank) = all.iter().position(|other| *other != all[0]) {
            return Err(Error::Invalid(format!(
                "ranks 0 and {rank} differ in {option}: give every rank the same options"
            )));
        }
    }
    Ok(())
}

/// Runs the round that [`in_labs`](crate::in_labs) has left in `folder`.
pub fn as_rank_in_lab(config: &Config, folder: &Path) -> Result<(), Error> {
    let workload = files::read_json(&folder.join(Workload::FILE))?;
    let times = if echo::is_due(folder) {
        echo::measure(config, &workload, folder)?
    } else {
        let mut group = Group::join(config)?;
        if config.rank == 0 {
            PacketLimits::write(&group, folder)?;
        }
        measure(&mut group, &workload)?
    };
    if config.rank == 0 {
        series::write_round(folder, &times)?;
    }
    Ok(())
}
