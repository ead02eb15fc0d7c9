//! The page as a file, and in a browser.

use std::fs;
use std::path::Path;
use std::process::Command;

use wiresum_report::{Results, save};

use crate::harness::{Report, of_all, report, report_of};
use crate::samples::*;

#[test]
fn an_input_is_never_replaced() {
    let (folder, mut results) = (tempfile::tempdir().unwrap(), Results::default());
    let input = folder.path().join("fpga.csv");
    fs::write(&input, CSV).unwrap();
    results.read(&input).unwrap();
    let error = save(&results, &folder.path().join("./fpga.csv"), None).unwrap_err();
    assert!(error.to_string().contains("would replace"), "{error}");
    assert_eq!(fs::read_to_string(input).unwrap(), CSV);
}

const MARKUP: &str = "</text></svg><script>alert(1)</script><img src=x> &amp;";

fn with_markup() -> Report {
    let csv = format!("name,bytes,mean_us\n{MARKUP}\u{1},4,1\n");
    let json = TRAIN.replace("gisette", "\\\"><b id=x>");
    let parts = ["box", "nic", "mlx5_core"]
        .iter()
        .fold(BREAKDOWN.to_owned(), |text, word| {
            text.replace(&format!("\"{word}\""), &format!("\"{word}{MARKUP}\""))
        });
    let log = OPEN_LOG.replace("rack", MARKUP);
    report_of(
        &[
            ("<i>.csv", csv.as_bytes()),
            ("b.json", json.as_bytes()),
            ("c.json", parts.as_bytes()),
            ("d.hlog", log.as_bytes()),
        ],
        true,
    )
    .unwrap()
}

#[test]
fn labels_stay_text() {
    let report = with_markup();
    report.assert_says("latency-1.svg", &format!("{MARKUP}\u{fffd}"));
    for plot in ["breakdown-1.svg", "cdf-1.svg", "load-1.svg"] {
        report.assert_says(plot, MARKUP);
    }
    for tag in ["<script", "<img", "<i>", "<b "] {
        assert!(!report.page.contains(tag), "{tag}");
    }
}

#[test]
fn a_long_label_is_wrapped_and_keeps_its_end() {
    let words = report(&format!(
        "name,bytes,mean_us\n{}end,4,1\n",
        "é".repeat(5000)
    ));
    let words = words.unwrap().words("latency-1.svg");
    let rows = Vec::from_iter(words.iter().filter(|it| it.starts_with('é')));
    assert_eq!(rows.len(), 3);
    assert!(
        rows[2].contains('…') && rows[2].ends_with("éend"),
        "{rows:?}"
    );
}

#[test]
fn the_set_up_and_the_facts_of_each_result_are_listed() {
    for text in [BREAKDOWN, BREAKDOWN_CSV] {
        let facts = [
            "Timed calls",
            "Repeats",
            "Retransmits",
            "Most payload in a packet, B",
            "Packets a call",
            "Most packets in flight",
        ];
        assert_eq!(
            report(text).unwrap().table("runs", &facts),
            ["100000|6|7|32|1|128", "100000|6|0|32|1|"]
        );
    }
    let page = report(BREAKDOWN).unwrap().page;
    for fact in ["nic</code> ConnectX-5<", "switch_cpu</code> Xeon 6338<"] {
        assert!(page.contains(fact), "{fact}");
    }
}

/// A page's document, as Chromium has built it.
fn in_browser(folder: &Path, page: &str) -> String {
    let output = Command::new("timeout")
        .args([
            "120",
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--dump-dom",
        ])
        .args([
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ])
        .arg(format!(
            "--user-data-dir={}",
            folder.join("profile").display()
        ))
        .arg(folder.join(page))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_browser_finds_every_plot_and_nothing_that_a_label_made() {
    if !wiresum_testkit::program("chromium") {
        return;
    }
    for report in [of_all(), with_markup()] {
        let document = in_browser(report.folder.path(), "page.html");
        let plots = fs::read_dir(report.folder.path().join("plots")).unwrap();
        assert_eq!(document.matches("</svg>\n</figure>").count(), plots.count());
        assert!(document.contains("</table>"));
        assert!(!document.contains("<script") && !document.contains("<img"));
    }
}

/// Lists the texts that leave their plot or cover another. A box is taller than its letters.
const MEASURE: &str = r#"<script>
const faults = [];
let count = 0;
for (const svg of document.querySelectorAll("svg")) {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")].map(it => [it.textContent, it.getBoundingClientRect()]);
  for (const [index, [text, a]] of texts.entries()) {
    const leaves = a.left < frame.left || a.right > frame.right || a.top < frame.top || a.bottom > frame.bottom;
    const covers = ([, b]) => a.left < b.right && b.left < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
    if (leaves || texts.slice(index + 1).some(covers)) faults.push(text);
    count++;
  }
}
document.body.textContent = `measured: ${count > 0}, faults: ${JSON.stringify(faults)}`;
</script>"#;

#[test]
#[ignore = "slow: run by make test-all"]
fn in_a_browser_no_text_leaves_its_plot_or_covers_another() {
    if !wiresum_testkit::program("chromium") {
        return;
    }
    let long = BREAKDOWN.replace("box", &"W".repeat(300));
    let long = long.replace("tofino", &"a rack with new firmware, ".repeat(9));
    for report in [of_all(), with_markup(), report(&long).unwrap()] {
        // The page itself allows no script.
        let plots = String::from_iter(report.plots().iter().map(|it| report.svg(it)));
        let page = format!("<!DOCTYPE html><meta charset=\"utf-8\"><body>{plots}{MEASURE}");
        fs::write(report.folder.path().join("measure.html"), page).unwrap();
        let document = in_browser(report.folder.path(), "measure.html");
        assert!(
            document.contains("measured: true, faults: []"),
            "{document}"
        );
    }
}
