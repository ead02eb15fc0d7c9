//! Which plots there are, and their lines.

use crate::harness::{BLUE, RED, Report, heights, of_all, report, report_of};
use crate::samples::*;

const MPITOFINO: &str = "mpitofino on a Tofino, sending 16 KiB even for less (other hardware)";

#[test]
fn plots_draw_medians_with_their_spread_and_mark_means() {
    // By the means, `a` is the faster.
    let csv = "name,bytes,mean_us,p50_us,p50_min_us,p50_max_us\na,32,21,20,10,50\nb,32,90,10,,\n";
    let json = r#"{"results": [
        {"name": "a", "bytes": 32, "mean_us": 21, "p50_us": 20, "p50_min_us": 10, "p50_max_us": 50},
        {"name": "b", "bytes": 32, "mean_us": 90, "p50_us": 10}]}"#;
    for text in [csv, json] {
        let report = report(text).unwrap();
        let svg = report.svg("latency-1.svg");
        let centre = |rows: Vec<i32>| rows.iter().sum::<i32>() / rows.len() as i32;
        let a = centre(heights(&svg, BLUE, "polygon", 8));
        let b = centre(heights(&svg, RED, "polygon", 4));
        let bar = heights(&svg, BLUE, "polyline", 6);
        assert!(bar[5] < a && a < b && b == bar[0], "{a} {b} {bar:?}");
        let words = report.words("latency-1.svg").join("|");
        assert!(words.contains("Median time") && words.contains("Bars: the range"));
        assert!(report.page.contains("<td>10.00 to 50.00"));
    }
    let words = |report: Report| report.words("latency-1.svg").join("|");
    assert!(words(report(CSV).unwrap()).contains("Mean time"));
    assert!(words(of_all()).contains("Hollow ones are means"));
}

#[test]
fn no_run_is_drawn_against_the_optimum_or_the_machine_of_another() {
    let run = |kernel: &str, start: f64, optimum: f64| {
        let history = |seconds, gap: f64| {
            let objective = optimum + gap * (start - optimum);
            format!(r#"{{"seconds": {seconds}, "objective": {objective}}}"#)
        };
        let history = [history(1, 0.5), history(2, 0.25), history(3, 0.125)].join(",");
        format!(
            r#"{{"machine": {{"kernel": "{kernel}"}}, "system": "{kernel}", "model": "linear", "workers": 1,
            "start": {start}, "optimum": {optimum}, "history": [{history}]}}"#
        )
    };
    let report = report(&(run("6.1", 1.0, 0.0) + &run("7.3", 1.0, 0.5))).unwrap();
    let svg = report.svg("objective-1.svg");
    let [first, second] = [BLUE, RED].map(|it| heights(&svg, it, "polyline", 3));
    assert_eq!(first, second);
    assert!(report.page.contains("<code>kernel</code> 6.1 or 7.3<"));
}

#[test]
fn every_kind_of_plot_is_drawn_and_published_figures_are_marked() {
    let report = of_all();
    for (plot, words) in [
        ("latency-1.svg", MPITOFINO),
        ("throughput-1.svg", MPITOFINO),
        ("latency-1.svg", "AllReduce latency, 2 workers"),
        (
            "workers-1.svg",
            "wiresum, udp to xdp (oversubscribed from 8)",
        ),
        ("tail-1.svg", "p99.99"),
        ("throughput-1.svg", "1 MiB"),
        ("scaling-1.svg", "wiresum, batch 64"),
        ("objective-1.svg", "torch, 2 workers"),
    ] {
        let found = report.words(plot);
        assert!(found.iter().any(|it| it == words), "{plot}: {found:?}");
    }
    let rows = report.rows();
    assert!(rows.contains(&format!("{MPITOFINO}||4 B|7.89")), "{rows:?}");
    assert_eq!(report.page.matches("sends 16 KiB however small").count(), 2);
    assert!(!report.words("tail-1.svg").join(" ").contains("hardware"));
}

#[test]
fn two_files_with_one_label_stay_two_lines() {
    let files = [("a.csv", CSV.as_bytes()), ("b.csv", CSV.as_bytes())];
    let words = report_of(&files, false).unwrap().words("workers-1.svg");
    assert!(
        words.ends_with(&["U280 [a.csv]".into(), "U280 [b.csv]".into()]),
        "{words:?}"
    );
}
