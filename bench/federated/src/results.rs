//! The figures of `bench fed`.

use std::fmt;

use serde::Serialize;
use wiresum_bench_common::write_table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "system", rename_all = "kebab-case")]
pub(crate) enum System {
    #[serde(rename = "wiresum")]
    Plain,
    #[serde(rename = "wiresum-secure")]
    Secure,
    Flower {
        shares: usize,
    },
}

/// Over the rounds of all repeats.
#[derive(Debug, Serialize)]
struct Entry {
    #[serde(flatten)]
    system: System,
    p50_ms: f64,
    min_ms: f64,
    max_ms: f64,
    /// Its median over that of our secure round.
    over_secure: f64,
}

#[derive(Debug, Serialize)]
pub struct Results {
    clients: usize,
    parameters: usize,
    secure_over_plain: f64,
    rounds: Vec<Entry>,
}

impl Results {
    /// Each system has the seconds of its rounds. The first two are our plain and secure ones.
    pub(crate) fn new(
        clients: usize,
        parameters: usize,
        mut systems: Vec<(System, Vec<f64>)>,
    ) -> Results {
        for (_, seconds) in &mut systems {
            seconds.sort_by(f64::total_cmp);
        }
        let ms = |seconds: Option<&f64>| seconds.map_or(f64::NAN, |seconds| 1e3 * seconds);
        let median = |seconds: &[f64]| ms(seconds.get(seconds.len() / 2));
        let (plain, secure) = (median(&systems[0].1), median(&systems[1].1));
        let entry = |(system, seconds): (System, Vec<f64>)| Entry {
            system,
            p50_ms: median(&seconds),
            min_ms: ms(seconds.first()),
            max_ms: ms(seconds.last()),
            over_secure: median(&seconds) / secure,
        };
        Results {
            clients,
            parameters,
            secure_over_plain: secure / plain,
            rounds: systems.into_iter().map(entry).collect(),
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines =
            vec![["a round of", "p50 ms", "min", "max", "times our secure one"].map(String::from)];
        for entry in &self.rounds {
            let name = match entry.system {
                System::Plain => "wiresum".into(),
                System::Secure => "wiresum --secure".into(),
                System::Flower { shares } => format!("Flower SecAgg+, {shares} shares"),
            };
            let [p50, min, max] =
                [entry.p50_ms, entry.min_ms, entry.max_ms].map(|ms| format!("{ms:.1}"));
            lines.push([name, p50, min, max, format!("{:.2}", entry.over_secure)]);
        }
        write_table(f, &lines, 1)?;
        writeln!(
            f,
            "{} clients, {} parameters; secure takes {:.2} times as long as plain",
            self.clients, self.parameters, self.secure_over_plain
        )
    }
}
