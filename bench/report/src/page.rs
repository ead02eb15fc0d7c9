//! The HTML page. It has no script, and loads nothing.

use wiresum_bench_common::format_bytes;

use crate::figures::Section;
use crate::results::{PERCENTILES, Results};

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>wiresum report</title>
<style>
body { font: 16px/1.5 sans-serif; color: #222; background: #fff; max-width: 1560px; margin: 0 auto; padding: 1em; }
figure { display: inline-block; vertical-align: top; width: 760px; max-width: 100%; margin: 0 0 1em; }
svg { width: 100%; height: auto; }
dt { font-weight: bold; }
dt, dd, td:first-child { overflow-wrap: anywhere; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.7em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap; }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 14em; }
</style>
<h1>wiresum report</h1>
"#;

const CAVEAT: &str = "<p>Grey, dashed lines are published figures from <strong>other hardware</strong>, \
    with other networks and numbers of hosts. They give an order of magnitude, and are no fair comparison. \
    mpitofino's client sends 16 KiB however small the call is, so its small calls are not like ours.</p>\n";

/// `drawings` has the SVG of each section's plots.
pub(crate) fn page(results: &Results, sections: &[Section], drawings: &[Vec<String>]) -> String {
    let mut page = HEAD.to_owned();
    if results.latencies.iter().any(|it| it.published) {
        page += CAVEAT;
    }
    for (section, drawings) in sections.iter().zip(drawings) {
        page += &format!("<h2 id=\"{}\">{}</h2>\n", section.name, section.heading);
        for (plot, svg) in section.plots.iter().zip(drawings) {
            let title = escaped(&plot.title);
            page += &format!("<figure role=\"img\" aria-label=\"{title}\">{svg}</figure>\n");
        }
        if section.is_cut {
            page +=
                "<p>Further plots of this kind are left out. Give fewer files to see them.</p>\n";
        }
    }
    page += "<h2 id=\"sources\">Sources</h2>\n<dl>\n";
    for (index, source) in results.sources.iter().enumerate() {
        let (name, description) = (results.source_name(index), &source.description);
        page += &format!(
            "<dt>{}</dt><dd>{}</dd>\n",
            escaped(&name),
            escaped(description)
        );
    }
    page + "</dl>\n" + &table(results) + "</html>\n"
}

fn table(results: &Results) -> String {
    if results.latencies.is_empty() {
        return String::new();
    }
    let mut table = "<h2 id=\"times\">AllReduce times, in µs</h2>\n<div class=\"table\"><table>\n\
        <tr><th>System<th>Source<th>Workers<th>Size<th>Mean"
        .to_owned();
    table.extend(PERCENTILES.map(|(_, name)| format!("<th>p{name}")));
    table += "<th>p50 of the repeats";
    let sources = Vec::from_iter((0..results.sources.len()).map(|it| results.source_name(it)));
    for latency in &results.latencies {
        let mut workers = latency.workers.map(|it| it.to_string()).unwrap_or_default();
        if latency.oversubscribed {
            workers += ", oversubscribed";
        }
        let words = [
            &latency.label,
            &sources[latency.source],
            &workers,
            &format_bytes(latency.bytes),
        ];
        table += "\n<tr>";
        table.extend(words.map(|cell| format!("<td>{}", escaped(cell))));
        for time in [Some(latency.mean)].into_iter().chain(latency.percentiles) {
            table += &time.map_or("<td>".into(), |time| format!("<td>{time:.2}"));
        }
        table += "<td>";
        table.extend(
            latency
                .spread
                .map(|(least, most)| format!("{least:.2} to {most:.2}")),
        );
    }
    table + "\n</table></div>\n"
}

fn escaped(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    let escape = |text: String, (raw, entity)| text.replace::<char>(raw, entity);
    entities.into_iter().fold(text.to_owned(), escape)
}
