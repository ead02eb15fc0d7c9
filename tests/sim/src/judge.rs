//! How long a scenario may take, and which failures it excuses.
//!
//! A failure is right only if the scenario holds its cause. So a run that nothing disturbs must
//! finish, which is how progress is demanded.

use std::collections::BTreeSet;
use std::time::Duration;

use wiresum_protocol::client::Failure;
use wiresum_protocol::wire::control::MAX_HOPS;
use wiresum_protocol::{MAX_RANKS, Rank, Time};

use crate::report::{Ending, Outcome, Report};
use crate::scenario::{Plan, Run, Scenario, Step};

/// Covers a join that must outlast dead rivals, and the calls themselves.
const SLACK: Duration = Duration::from_secs(5);
/// The smallest path that a rank can use: the least that IPv4 hosts must take.
const MIN_MTU: usize = 576;

fn plans(scenario: &Scenario) -> impl Iterator<Item = &Plan> {
    scenario.runs.iter().flat_map(|run| &run.plans)
}

fn longest_timeout(scenario: &Scenario) -> Duration {
    let timeouts = plans(scenario).map(|plan| plan.timeout);
    timeouts.max().unwrap_or_default()
}

/// When every process must have exited: one timeout to join and one to fail, after the last
/// start and the end of bad weather.
pub(crate) fn deadline(scenario: &Scenario) -> Time {
    let starts = plans(scenario).map(|plan| plan.starts_at);
    let calm = starts.chain(scenario.heals_at).max().unwrap_or_default();
    let busy: Duration = plans(scenario).map(Plan::busy_time).sum();
    calm + scenario.weather.longest_delay + busy + 2 * longest_timeout(scenario) + SLACK
}

/// How long a switch may hold a job after the ranks' last packet. Leaves pass that packet on, and
/// learn of the end from the root, or from its silence.
pub(crate) fn linger(scenario: &Scenario) -> Duration {
    let lease = longest_timeout(scenario).max(Duration::from_secs(1)) + Duration::from_millis(100);
    match scenario.levels() - 1 {
        0 => lease,
        leaves => 2 * lease + 2 * leaves * scenario.weather.longest_delay,
    }
}

pub(crate) fn check_failures(scenario: &Scenario, report: &Report) -> Result<(), String> {
    for (index, (run, outcomes)) in scenario.runs.iter().zip(&report.runs).enumerate() {
        let case = Case {
            scenario,
            levels: scenario.levels(),
            run,
            outcomes,
        };
        for (plan, outcome) in run.plans.iter().zip(outcomes) {
            if let Ending::Failed(failure) = &outcome.ending
                && !case.explains(plan, outcome, failure)
            {
                let (rank, at) = (plan.rank, outcome.ended_at);
                return Err(format!(
                    "rank {rank} of run {index} failed without cause at {at:?}: {failure}{}",
                    summary(outcomes)
                ));
            }
        }
    }
    Ok(())
}

/// How the first processes of a run ended, one to a line.
fn summary(outcomes: &[Outcome]) -> String {
    let line = |o: &Outcome| format!("\n  rank {} at {:?}: {:?}", o.rank, o.ended_at, o.ending);
    outcomes.iter().take(MAX_RANKS).map(line).collect()
}

/// One run, after the event.
struct Case<'a> {
    scenario: &'a Scenario,
    levels: u32,
    run: &'a Run,
    outcomes: &'a [Outcome],
}

impl Case<'_> {
    fn explains(&self, plan: &Plan, outcome: &Outcome, failure: &Failure) -> bool {
        let now = outcome.ended_at;
        let cut_off = self.was_cut_off(plan, now);
        let unheard = |rank| {
            let mut claims = self.run.plans.iter().filter(|other| other.rank == rank);
            self.went_quiet(rank, now) || claims.any(|other| self.was_cut_off(other, now))
        };
        let kept_out = |other: &Plan| other.mtu < MIN_MTU || other.starts_at > now;
        let absent = |rank| self.run.plan(rank).is_none_or(kept_out) || unheard(rank);
        match failure {
            Failure::NoSwitch(_) | Failure::SwitchSilent(_) | Failure::Forgotten => cut_off,
            Failure::NoDataPath { .. } => plan.mtu < MIN_MTU || self.met_harsh_weather(),
            Failure::DataUnanswered { .. } => {
                let shrinks = |step: &Step| matches!(step, Step::ShrinkMtu(_));
                cut_off || plan.program.iter().any(shrinks)
            }
            Failure::Refused(_) => {
                self.has_rival(plan) || self.lacks_room(plan, now) || self.is_crowded()
            }
            // A rival may run the whole job and leave before it is challenged.
            Failure::NeverJoined { .. } | Failure::NeverStarted(_) if self.has_rival(plan) => true,
            Failure::NeverJoined { missing, .. } => {
                cut_off || missing.first.iter().copied().all(absent)
            }
            Failure::NeverStarted(_) => {
                let mut others = (0..plan.offer.ranks).map(Rank).filter(|&r| r != plan.rank);
                cut_off || others.any(absent)
            }
            Failure::RankSilent { rank, .. } => cut_off || unheard(*rank),
            Failure::RankLeft { rank, .. } => self.outcomes.iter().any(|other| {
                let fell_short = || other.results < plan.calls().count();
                other.rank == *rank && other.left_at.is_some_and(|at| at <= now) && fell_short()
            }),
            Failure::Mismatch { number, .. } => self.first_difference() == Some(*number),
            Failure::NoSum { .. } | Failure::CheckFailed { .. } => false,
        }
    }

    /// Whether a process with this rank had ended by `now`, with no goodbye that surely arrived.
    fn went_quiet(&self, rank: Rank, now: Time) -> bool {
        self.run
            .plans
            .iter()
            .zip(self.outcomes)
            .any(|(plan, outcome)| {
                let killed = plan.killed_at.is_some_and(|at| at <= now);
                let silent = outcome.ending == Ending::Crashed || outcome.joined.is_none();
                plan.rank == rank && (killed || (silent && outcome.ended_at <= now))
            })
    }

    fn has_rival(&self, plan: &Plan) -> bool {
        self.run.plans.iter().any(|other| {
            let same_place = other.rank == plan.rank && !std::ptr::eq(other, plan);
            same_place || other.offer.ranks != plan.offer.ranks
        })
    }

    fn started_at(&self) -> Time {
        let starts = self.run.plans.iter().map(|plan| plan.starts_at);
        starts.min().unwrap_or_default()
    }

    fn met_harsh_weather(&self) -> bool {
        let healed = self
            .scenario
            .heals_at
            .is_some_and(|at| at <= self.started_at());
        self.scenario.weather.is_harsh(self.levels) && !healed
    }

    /// Whether a process and the root may have lost each other by `now`.
    fn was_cut_off(&self, plan: &Plan, now: Time) -> bool {
        let sites = || {
            self.scenario
                .path(plan.switch)
                .map(|index| &self.scenario.switches[index])
        };
        let rootless = sites()
            .take(MAX_HOPS + 1)
            .all(|site| site.upstream.is_some());
        let mut outages = sites().flat_map(|site| site.outages.iter().chain(&site.data_outages));
        self.met_harsh_weather()
            || rootless
            || sites().any(|site| site.mtu < MIN_MTU)
            || outages.any(|outage| outage.from <= now && self.started_at() < outage.until)
    }

    /// Whether a switch on the way to the root drains, or may be full.
    fn lacks_room(&self, plan: &Plan, now: Time) -> bool {
        self.scenario.path(plan.switch).any(|index| {
            let site = &self.scenario.switches[index];
            site.drains_at.is_some_and(|at| at <= now) || site.max_jobs < self.scenario.runs.len()
        })
    }

    /// Whether the run has more ranks and leaves on one switch than that takes.
    fn is_crowded(&self) -> bool {
        let (plans, sites) = (&self.run.plans, &self.scenario.switches);
        let used: BTreeSet<_> = plans
            .iter()
            .flat_map(|plan| self.scenario.path(plan.switch))
            .collect();
        let leaves = used.iter().filter_map(|&index| sites[index].upstream);
        let mut children = vec![0; sites.len()];
        plans
            .iter()
            .map(|plan| plan.switch)
            .chain(leaves)
            .for_each(|index| children[index] += 1);
        children.iter().any(|&count| count > MAX_RANKS)
    }

    /// The number, from 1, of the first call on which two ranks disagree.
    fn first_difference(&self) -> Option<u64> {
        let mut programs: Vec<_> = self.run.plans.iter().map(Plan::calls).collect();
        for number in 1.. {
            let calls: Vec<_> = programs.iter_mut().filter_map(Iterator::next).collect();
            let (first, _) = calls.first()?;
            if calls.iter().any(|(call, _)| call != first) {
                return Some(number);
            }
        }
        None
    }
}
