//! Confidence intervals of medians.

use crate::harness::{BLUE, Report, heights, place_of, report};

const INTERVAL: [&str; 2] = ["Confidence interval of p50", "Coverage"];
const NINE: &str = "30 10 50 20 5 100 25 15 40";

/// Of names, medians and the medians of repeats.
fn of_repeats(rows: &[(&str, u32, &str)]) -> Report {
    let row =
        |(name, median, repeats): &(&str, u32, &str)| format!("{name},32,99,{median},{repeats}\n");
    let rows = String::from_iter(rows.iter().map(row));
    report(&format!("name,bytes,mean_us,p50_us,repeat_p50_us\n{rows}")).unwrap()
}

#[test]
fn nine_repeats_give_the_second_least_to_the_second_largest() {
    let report = of_repeats(&[("a", 25, NINE)]);
    assert_eq!(report.table("times", &INTERVAL), ["10.00 to 50.00|96%"]);
    let svg = report.svg("latency-1.svg");
    let bar = heights(&svg, BLUE, "polyline", 6);
    assert_eq!(
        [bar[0], bar[5]],
        ["10", "50"].map(|it| place_of(&svg, it).1)
    );
    let note = "Bars: 95% confidence intervals of the median, from 9 repeats.";
    report.assert_says("latency-1.svg", note);
    report.assert_says("throughput-1.svg", note);
}

#[test]
fn fewer_than_six_repeats_state_their_coverage_and_one_has_no_interval() {
    let few = of_repeats(&[("a", 20, "10 20 50"), ("b", 7, "7")]);
    assert_eq!(few.table("times", &INTERVAL), ["10.00 to 50.00|75%", "|"]);
    few.assert_says("latency-1.svg", "Bars: 75% confidence");
    let mixed = of_repeats(&[("a", 25, NINE), ("b", 3, "1 2 3 4 5")]);
    mixed.assert_says(
        "latency-1.svg",
        "But 93.7% confidence intervals of the median, from only 5 repeats, for b.",
    );
    let one = of_repeats(&[("a", 7, "7")]).words("latency-1.svg");
    assert!(!one.join(" ").contains("Bars"));
}

#[test]
fn an_interval_holds_its_mark() {
    let report = of_repeats(&[("a", 6, NINE)]);
    assert_eq!(report.table("times", &INTERVAL), ["6.00 to 50.00|96%"]);
}
