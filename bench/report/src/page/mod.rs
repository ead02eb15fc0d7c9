//! The HTML page. It has no script, and loads nothing.

mod tables;

use crate::figures::Section;
use crate::results::Results;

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
dd ul { columns: 24em; list-style: none; margin: 0.3em 0 1em; padding: 0; }
li { break-inside: avoid; padding-left: 1em; text-indent: -1em; }
code { color: #555; margin-right: 0.4em; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.7em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap; }
th { white-space: normal; vertical-align: bottom; }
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
    page + &sources(results) + &tables::tables(results) + "</html>\n"
}

fn sources(results: &Results) -> String {
    let mut list = "<h2 id=\"sources\">Sources and set-up</h2>\n<dl>\n".to_owned();
    for (index, source) in results.sources.iter().enumerate() {
        let (name, description) = (results.source_name(index), &source.description);
        list += &format!("<dt>{}</dt><dd>{}", escaped(&name), escaped(description));
        if !source.setup.is_empty() {
            let item = |(field, value): &(String, String)| {
                format!("<li><code>{}</code> {}", escaped(field), escaped(value))
            };
            list += &format!(
                "<ul>{}</ul>",
                String::from_iter(source.setup.iter().map(item))
            );
        }
        list += "</dd>\n";
    }
    list + "</dl>\n"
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
