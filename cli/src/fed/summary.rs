//! A federation's report, for the terminal.

use std::fmt;

use wiresum_bench_common::write_table;
use wiresum_federated::{ClientReport, Report};

use super::options::ResultOptions;
use crate::failure::Failure;
use crate::output;

pub(super) fn print(report: &Report, results: &ResultOptions) -> Result<(), Failure> {
    if results.json {
        return output::print_json(report);
    }
    let clipped_updates = report.clients.iter().filter_map(|it| it.clipped_updates);
    let (clipped_updates, aborted) = (clipped_updates.sum::<u32>(), report.aborted_rounds);
    let how = if report.secure { "secure " } else { "" };
    let lines = [
        Some(format!(
            "{} {how}rounds of {} over a {} in {:.2} s",
            report.rounds, report.algorithm, report.topology, report.train_seconds
        )),
        report.converged.then(|| "converged".into()),
        (!report.converged).then(|| "not known to have converged".into()),
        (aborted > 0).then(|| format!("{aborted} rounds were aborted")),
        (report.clipped > 0).then(|| format!("{} values were clipped", report.clipped)),
        (report.peers_at_end)
            .map(|peers| format!("the model is the mean of those of {peers} peers")),
        (report.epsilon.zip(report.delta))
            .map(|(epsilon, delta)| format!("privacy: ε = {epsilon:.3} at δ = {delta:e}")),
        (clipped_updates > 0)
            .then(|| format!("{clipped_updates} updates were clipped to --dp-clip")),
        (report.objective).map(|objective| format!("objective {objective:.6}")),
        report.test.describe(),
        (results.output.as_ref()).map(|path| format!("model written to {}", path.display())),
    ];
    let lines = Vec::from_iter(lines.into_iter().flatten()).join("\n");
    output::print(format_args!("{}\n{lines}\n", Clients(&report.clients)))
}

pub(super) struct Clients<'a>(pub &'a [ClientReport]);

type Column = (&'static str, fn(&ClientReport) -> Option<String>);

const COLUMNS: [Column; 7] = [
    ("client", |client| Some(client.name.clone())),
    ("labels", label_shares),
    ("rows", |client| Some(client.rows.to_string())),
    ("rounds", |client| Some(client.rounds.to_string())),
    ("accuracy", |it| {
        Some(format!("{:.2}%", 100.0 * it.accuracy?))
    }),
    ("RMSE", |it| Some(format!("{:.4}", it.rmse?))),
    ("ε", |it| Some(format!("{:.3}", it.epsilon?))),
];

impl fmt::Display for Clients<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_known = |(_, cell): &Column| self.0.iter().any(|client| cell(client).is_some());
        let columns: Vec<Column> = COLUMNS.into_iter().filter(is_known).collect();
        let mut lines = vec![Vec::from_iter(columns.iter().map(|it| it.0.to_owned()))];
        for client in self.0 {
            let cells = columns.iter().map(|(_, cell)| cell(client));
            lines.push(cells.map(Option::unwrap_or_default).collect());
        }
        write_table(f, &lines, 1 + usize::from(is_known(&COLUMNS[1])))
    }
}

/// The commonest labels, with their shares.
fn label_shares(client: &ClientReport) -> Option<String> {
    const SHOWN: usize = 4;
    let mut counts: Vec<_> = client.labels.as_ref()?.iter().collect();
    counts.sort_by(|a, b| b.1.cmp(a.1));
    let share = |(label, count): &(&String, &usize)| {
        let percent = 100.0 * **count as f64 / client.rows as f64;
        format!("{label}: {percent:.0}%")
    };
    let mut shown: Vec<String> = counts.iter().take(SHOWN).map(share).collect();
    shown.extend((counts.len() > SHOWN).then(|| format!("{} more", counts.len() - SHOWN)));
    Some(shown.join(", "))
}
