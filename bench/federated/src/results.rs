//! The figures of `bench fed`.

use std::fmt;

use serde::Serialize;

use crate::Settings;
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
pub(crate) struct Entry {
    #[serde(flatten)]
    system: System,
    p50_ms: f64,
    min_ms: f64,
    max_ms: f64,
    /// Its median over that of our secure round.
    over_secure: f64,
}

impl Entry {
    pub(crate) fn new(system: System, mut seconds: Vec<f64>) -> Entry {
        seconds.sort_by(f64::total_cmp);
        let ms = |at: usize| seconds.get(at).map_or(f64::NAN, |seconds| 1e3 * seconds);
        Entry {
            system,
            p50_ms: ms(seconds.len() / 2),
            min_ms: ms(0),
            max_ms: ms(seconds.len().saturating_sub(1)),
            over_secure: 1.0,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Results {
    clients: usize,
    parameters: usize,
    secure_over_plain: f64,
    rounds: Vec<Entry>,
}

impl Results {
    /// The first two entries are our plain and secure rounds.
    pub(crate) fn new(settings: &Settings, mut rounds: Vec<Entry>) -> Results {
        let (plain, secure) = (rounds[0].p50_ms, rounds[1].p50_ms);
        rounds
            .iter_mut()
            .for_each(|entry| entry.over_secure = entry.p50_ms / secure);
        Results {
            clients: settings.clients,
            parameters: settings.parameters,
            secure_over_plain: secure / plain,
            rounds,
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
        let Results {
            clients,
            parameters,
            secure_over_plain,
            ..
        } = self;
        writeln!(
            f,
            "{clients} clients, {parameters} parameters; secure takes {secure_over_plain:.2} times as long as plain"
        )
    }
}
