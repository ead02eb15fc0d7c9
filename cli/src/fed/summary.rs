//! A federation's report, for the terminal.

use std::fmt;

use wiresum_bench::write_table;
use wiresum_federated::{ClientReport, Report};

use super::options::ResultOptions;
use crate::failure::Failure;
use crate::output;

pub(super) fn print(report: &Report, results: &ResultOptions) -> Result<(), Failure> {
    if results.json {
        return output::print_json(report);
    }
    let clipped_updates: u32 = report
        .clients
        .iter()
        .filter_map(|client| client.clipped_updates)
        .sum();
    let how = if report.secure { "secure " } else { "" };
    let lines = [
        Some(format!(
            "{} {how}rounds of {} over a {} in {:.2} s",
            report.rounds, report.algorithm, report.topology, report.train_seconds
        )),
        Some(
            if report.converged {
                "converged"
            } else {
                "not known to have converged"
            }
            .into(),
        ),
        (report.aborted_rounds > 0)
            .then(|| format!("{} rounds were aborted", report.aborted_rounds)),
        (report.clipped > 0).then(|| format!("{} values were clipped", report.clipped)),
        report
            .peers_at_end
            .map(|peers| format!("the model is the mean of those of {peers} peers")),
        report
            .epsilon
            .zip(report.delta)
            .map(|(epsilon, delta)| format!("privacy: ε = {epsilon:.3} at δ = {delta:e}")),
        (clipped_updates > 0)
            .then(|| format!("{clipped_updates} updates were shortened to --dp-clip")),
        report
            .objective
            .map(|objective| format!("objective {objective:.6}")),
        report
            .test
            .test_accuracy
            .map(|share| format!("test accuracy {:.2}%", 100.0 * share)),
        report
            .test
            .test_rmse
            .map(|error| format!("test RMSE {error:.6}")),
        results
            .output
            .as_ref()
            .map(|path| format!("model written to {}", path.display())),
    ];
    let lines: String = lines
        .into_iter()
        .flatten()
        .map(|line| line + "\n")
        .collect();
    output::print(format_args!("{}\n{lines}", Clients(&report.clients)))
}

pub(super) struct Clients<'a>(pub &'a [ClientReport]);

type Column = (&'static str, fn(&ClientReport) -> Option<String>);

const COLUMNS: [Column; 7] = [
    ("client", |client| Some(client.name.clone())),
    ("labels", mix),
    ("rows", |client| Some(client.rows.to_string())),
    ("rounds", |client| Some(client.rounds.to_string())),
    ("accuracy", |client| {
        client
            .accuracy
            .map(|share| format!("{:.2}%", 100.0 * share))
    }),
    ("RMSE", |client| {
        client.rmse.map(|error| format!("{error:.4}"))
    }),
    ("ε", |client| {
        client.epsilon.map(|epsilon| format!("{epsilon:.3}"))
    }),
];

impl fmt::Display for Clients<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_known = |(_, cell): &Column| self.0.iter().any(|client| cell(client).is_some());
        let columns: Vec<Column> = COLUMNS.into_iter().filter(is_known).collect();
        let mut lines = vec![
            columns
                .iter()
                .map(|(title, _)| title.to_string())
                .collect::<Vec<_>>(),
        ];
        for client in self.0 {
            lines.push(
                columns
                    .iter()
                    .map(|(_, cell)| cell(client).unwrap_or_default())
                    .collect(),
            );
        }
        write_table(f, &lines, 1 + usize::from(is_known(&COLUMNS[1])))
    }
}

/// The commonest labels, with their shares.
fn mix(client: &ClientReport) -> Option<String> {
    const SHOWN: usize = 4;
    let mut counts: Vec<_> = client.labels.as_ref()?.iter().collect();
    counts.sort_by(|a, b| b.1.cmp(a.1));
    let share = |(label, count): &(&String, &usize)| {
        format!(
            "{label}: {:.0}%",
            100.0 * **count as f64 / client.rows as f64
        )
    };
    let mut shown: Vec<String> = counts.iter().take(SHOWN).map(share).collect();
    shown.extend((counts.len() > SHOWN).then(|| format!("{} more", counts.len() - SHOWN)));
    Some(shown.join(", "))
}
