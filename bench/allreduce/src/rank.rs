//! The benchmark as one rank of a job sees it.

use std::fs;
use std::path::Path;

use wiresum_collective::Config;

use crate::baseline::Runner;
use crate::files::Files;
use crate::machine::{Host, Machine};
use crate::measure::measure;
use crate::plan::Plan;
use crate::report::Subject;
use crate::resident::Resident;
use crate::series;
use crate::site::{self, Site};
use crate::team::Team;
use crate::{Error, PLAN, Report, Settings, TIMES};

/// Measures as one rank of a job on a running switch. Rank 0 gets the report.
pub fn as_rank(config: &Config, settings: &Settings) -> Result<Option<Report>, Error> {
    settings.check(1)?;
    for baseline in settings.baselines() {
        baseline.check_for_rank(config, settings)?;
    }
    let team = &mut Team::join(config)?;
    check_alike(team, settings)?;
    let files = team.agree(match config.rank {
        0 => Files::check(settings),
        _ => Ok(Files::default()),
    })?;
    let (hosts, oversubscribed) = site::survey(&mut team.group)?;
    let site = Site::find(config, oversubscribed);

    let mut machine = Machine::timing(settings);
    machine.add_ranks(&team.gather(&Host::here())?);
    machine.set("hosts", hosts);
    machine.set("launcher", wiresum_collective::launcher());
    if let Ok(site) = &site {
        machine.set("mtu", site.interface.mtu().ok());
    }

    let mut ours = settings.empty_series();
    let mut baselines = Vec::new();
    if !settings.baselines.is_empty() {
        let site = team.agree(site)?;
        for baseline in settings.baselines() {
            let guest = team.agree(baseline.prepare_for_rank(settings))?;
            guest.describe(&mut machine);
            let resident = Resident::start(baseline, guest, &site, team)?;
            baselines.push((resident, settings.empty_series()));
        }
    }
    for plan in Plan::rounds(settings) {
        for (series, times) in ours.iter_mut().zip(measure(&mut team.group, &plan)?) {
            series.record(times);
        }
        for (resident, all) in &mut baselines {
            resident.round(team, &plan, all)?;
        }
    }
    for (resident, _) in &mut baselines {
        resident.finish(team)?;
    }
    if config.rank != 0 {
        return Ok(None);
    }

    let subject = Subject {
        system: Subject::OURS,
        engine: team.group.engine().into(),
        transport: team.group.transport().to_string(),
        protocol: config.protocol.name(),
        algorithm: None,
        replaces: None,
        workers: config.world_size,
        oversubscribed,
    };
    let theirs = baselines.iter().map(|(resident, all)| {
        let runner: &dyn Runner = &*resident.guest;
        (runner, all.clone())
    });
    let mut report = Report::new(machine, files);
    report.add_all(settings, &subject, &ours, &Vec::from_iter(theirs));
    Ok(Some(report))
}

/// Ranks with other options would wait for one another's baselines.
fn check_alike(team: &mut Team, settings: &Settings) -> Result<(), Error> {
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
        let all = team.gather(&value)?;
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
    let file = folder.join(PLAN);
    let plan = fs::read(&file).and_then(|json| Ok(serde_json::from_slice(&json)?));
    let plan: Plan = plan.map_err(Error::file(&file))?;
    let times = measure(&mut wiresum_collective::Group::join(config)?, &plan)?;
    if config.rank == 0 {
        series::write(&folder.join(TIMES), &times)?;
    }
    Ok(())
}
