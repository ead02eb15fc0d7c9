//! What a soak did, when it found nothing. The fields are those of `wiresum soak --json`.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use wiresum_dataplane::{Counters, Engine};
use wiresum_lab::FaultCounts;
use wiresum_protocol::switch::Event;

use wiresum_bench_common::write_table;

#[derive(Serialize)]
pub struct Report {
    pub(crate) seed: u64,
    pub(crate) simulator: SimulatorTotals,
    pub(crate) links: RealLinks,
}

#[derive(Default, Serialize)]
pub(crate) struct SimulatorTotals {
    runs: u64,
    pub seconds: f64,
    /// Each rank's result of each call.
    results: u64,
    faults: FaultTotals,
    answers: SwitchCounts,
}

#[derive(Default, Serialize)]
pub(crate) struct RealLinks {
    #[serde(flatten)]
    pub total: Totals,
    engines: BTreeMap<String, Totals>,
}

/// Of some jobs on real links.
#[derive(Default, Serialize)]
pub(crate) struct Totals {
    pub rounds: u64,
    pub jobs: u64,
    pub seconds: f64,
    /// A sum is one slot's, as the switch counts them. It and a call count once, and only when
    /// every rank has checked the result.
    pub sums: u64,
    pub calls: u64,
    pub retransmits: u64,
    pub faults: FaultTotals,
    pub answers: SwitchCounts,
    /// The most in any round.
    pub switch_growth_bytes: u64,
    pub rank_growth_bytes: u64,
}

#[derive(Default, Serialize)]
pub(crate) struct FaultTotals {
    lost: u64,
    duplicated: u64,
    reordered: u64,
    /// Held for far longer than a round trip.
    late: u64,
    pub killed_ranks: u64,
    pub switch_restarts: u64,
}

/// The switches' own counts, which show that the faults reached the slot rule.
#[derive(Default, Serialize)]
pub(crate) struct SwitchCounts {
    completed: u64,
    sent_again: u64,
    reported_missing: u64,
    stale: u64,
    wrong_token: u64,
}

macro_rules! add_fields {
    ($total:expr, $part:expr, $($field:ident),*) => {{
        $($total.$field += $part.$field;)*
    }};
}

impl SimulatorTotals {
    pub fn add(&mut self, run: &wiresum_sim::Report) {
        self.runs += 1;
        let outcomes = run.runs.iter().flatten();
        self.results += outcomes.map(|rank| rank.results as u64).sum::<u64>();
        add_fields!(self.faults, run.faults, lost, duplicated, reordered, late);
        add_fields!(self.faults, run.faults, killed_ranks, switch_restarts);
        self.answers.count(&run.counters);
    }

    pub fn merge(&mut self, part: &SimulatorTotals) {
        add_fields!(self, part, runs, results);
        self.faults.merge(&part.faults);
        self.answers.merge(&part.answers);
    }
}

impl RealLinks {
    pub fn add(&mut self, engine: Engine, round: &Totals) {
        self.total.merge(round);
        let of_engine = self.engines.entry(engine.to_string()).or_default();
        of_engine.merge(round);
    }
}

impl Totals {
    pub fn merge(&mut self, part: &Totals) {
        add_fields!(self, part, rounds, jobs, seconds, sums, calls, retransmits);
        self.faults.merge(&part.faults);
        self.answers.merge(&part.answers);
        self.switch_growth_bytes = self.switch_growth_bytes.max(part.switch_growth_bytes);
        self.rank_growth_bytes = self.rank_growth_bytes.max(part.rank_growth_bytes);
    }

    fn rows(&self) -> Rows {
        let amounts = [
            ("rounds", self.rounds),
            ("jobs", self.jobs),
            ("seconds", self.seconds.round() as u64),
            ("checked sums", self.sums),
            ("checked calls", self.calls),
            ("retransmissions", self.retransmits),
        ];
        let growth = [
            ("most growth of a switch, bytes", self.switch_growth_bytes),
            ("most growth of a rank, bytes", self.rank_growth_bytes),
        ];
        [
            &amounts[..],
            &self.faults.rows(),
            &self.answers.rows(),
            &growth,
        ]
        .concat()
    }
}

type Rows = Vec<(&'static str, u64)>;

impl FaultTotals {
    pub fn count(&mut self, frames: FaultCounts) {
        add_fields!(self, frames, lost, duplicated, reordered, late);
    }

    fn merge(&mut self, part: &FaultTotals) {
        add_fields!(self, part, lost, duplicated, reordered, late);
        add_fields!(self, part, killed_ranks, switch_restarts);
    }

    fn rows(&self) -> Rows {
        vec![
            ("packets lost", self.lost),
            ("packets duplicated", self.duplicated),
            ("packets reordered", self.reordered),
            ("packets very late", self.late),
            ("ranks killed", self.killed_ranks),
            ("switch restarts", self.switch_restarts),
        ]
    }
}

impl SwitchCounts {
    pub fn count(&mut self, switch: &Counters) {
        self.merge(&SwitchCounts {
            completed: switch.completed(),
            sent_again: switch[Event::SentAgain],
            reported_missing: switch[Event::ReportedMissing],
            stale: switch[Event::DroppedStale],
            wrong_token: switch[Event::DroppedWrongToken],
        });
    }

    fn merge(&mut self, part: &SwitchCounts) {
        add_fields!(self, part, completed, sent_again, reported_missing);
        add_fields!(self, part, stale, wrong_token);
    }

    fn rows(&self) -> Rows {
        vec![
            ("switch: completed", self.completed),
            ("switch: sent again", self.sent_again),
            ("switch: reported missing", self.reported_missing),
            ("switch: stale", self.stale),
            ("switch: wrong token", self.wrong_token),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (simulator, links) = (&self.simulator, &self.links);
        if simulator.runs > 0 {
            let amounts = vec![
                ("runs", simulator.runs),
                ("seconds", simulator.seconds.round() as u64),
                ("checked results", simulator.results),
            ];
            let rows = [amounts, simulator.faults.rows(), simulator.answers.rows()].concat();
            write_columns(f, "Simulator", &[("", rows)])?;
        }
        if links.total.rounds > 0 {
            let engines = links.engines.iter();
            let engines = engines.map(|(name, totals)| (name.as_str(), totals.rows()));
            let columns: Vec<_> = engines.chain([("all", links.total.rows())]).collect();
            write_columns(f, "Real links", &columns)?;
        }
        writeln!(f, "Found no wrong sum, no hang and no growth in memory.")
    }
}

fn write_columns(f: &mut fmt::Formatter<'_>, title: &str, columns: &[(&str, Rows)]) -> fmt::Result {
    let names = columns[0].1.iter().map(|&(name, _)| name);
    let first = [title].into_iter().chain(names);
    let mut lines: Vec<_> = first.map(|name| vec![name.to_owned()]).collect();
    for (heading, rows) in columns {
        let counts = rows.iter().map(|(_, count)| count.to_string());
        let cells = [heading.to_string()].into_iter().chain(counts);
        for (line, cell) in lines.iter_mut().zip(cells) {
            line.push(cell);
        }
    }
    write_table(f, &lines, 1)?;
    writeln!(f)
}
