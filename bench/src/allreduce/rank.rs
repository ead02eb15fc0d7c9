//! The benchmark as one rank of a job sees it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use wiresum_collective::Config;

use super::measure::measure;
use super::plan::Plan;
use super::report::Subject;
use super::series::{self, Series};
use super::{Error, PLAN, Report, Settings, TIMES};

/// Enough for the 1,024 CPUs of an affinity mask.
const MASK_WORDS: usize = 16;

/// A rank's machine, and then the mask of the CPUs that it may use there.
type Seat = [u64; 1 + MASK_WORDS];

/// Measures as one rank of a job on a running switch. Every rank gets the same figures.
pub fn as_rank(config: &Config, settings: &Settings) -> Result<Report, Error> {
    if !settings.baselines.is_empty() {
        return Err(Error::Invalid(
            "a baseline needs -n: one rank of a job cannot start it on the other ranks' hosts"
                .into(),
        ));
    }
    settings.check(1)?;
    let mut group = wiresum_switchml::join(config)?;
    let mut seats = vec![Seat::default(); group.world_size()];
    group.allgather(&own_seat(), seats.as_flattened_mut())?;
    let subject = Subject {
        system: Subject::OURS,
        engine: group.engine().into(),
        transport: group.transport().to_string(),
        protocol: config.protocol.name(),
        algorithm: None,
        replaces: None,
        workers: group.world_size(),
        oversubscribed: oversubscribed(&seats),
    };
    let mut report = Report::default();
    let all = measure(&mut group, &Plan::new(settings, 0, 1))?;
    for (&size, times) in settings.sizes.iter().zip(all) {
        let mut series = Series::new();
        series.record(times);
        report.add(settings, subject.clone(), size, &series);
    }
    Ok(report)
}

/// Runs the round that [`in_labs`](super::in_labs) has left in `folder`.
pub fn as_rank_in_lab(config: &Config, folder: &Path) -> Result<(), Error> {
    let file = folder.join(PLAN);
    let plan = fs::read(&file).and_then(|json| Ok(serde_json::from_slice(&json)?));
    let plan: Plan = plan.map_err(Error::file(&file))?;
    let times = measure(&mut wiresum_switchml::join(config)?, &plan)?;
    if config.rank == 0 {
        series::write(&folder.join(TIMES), &times)?;
    }
    Ok(())
}

/// Containers on one machine share its boot ID, as they share its cores.
fn own_seat() -> Seat {
    let (mut seat, mut hasher) = (Seat::default(), DefaultHasher::new());
    fs::read("/proc/sys/kernel/random/boot_id")
        .ok()
        .hash(&mut hasher);
    seat[0] = hasher.finish();
    for cpu in wiresum_dataplane::allowed_cpus().unwrap_or_default() {
        seat[1 + cpu / 64 % MASK_WORDS] |= 1 << (cpu % 64);
    }
    seat
}

/// Whether some machine has more ranks than CPUs that they may use.
fn oversubscribed(seats: &[Seat]) -> bool {
    seats.iter().any(|seat| {
        let neighbours = || seats.iter().filter(|other| other[0] == seat[0]);
        let cpus = |word: usize| {
            neighbours()
                .fold(0, |mask, other| mask | other[word])
                .count_ones()
        };
        neighbours().count() > (1..=MASK_WORDS).map(cpus).sum::<u32>() as usize
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(machine: u64, mask: u64) -> Seat {
        let mut seat = Seat::default();
        (seat[0], seat[1]) = (machine, mask);
        seat
    }

    #[test]
    fn only_ranks_on_one_machine_compete_for_its_cpus() {
        assert!(!oversubscribed(&[seat(1, 0b01), seat(2, 0b01)]));
        assert!(!oversubscribed(&[seat(1, 0b01), seat(1, 0b10)]));
        assert!(oversubscribed(&[
            seat(1, 0b01),
            seat(1, 0b01),
            seat(2, 0b11)
        ]));
        assert!(oversubscribed(&[seat(1, 0b11); 3]));
    }
}
