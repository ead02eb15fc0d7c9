//! Open loops.

use crate::harness::{BLUE, place_of, report, report_of, shapes};
use crate::samples::*;

#[test]
fn latency_is_drawn_against_load_and_overload_is_marked_without_its_time() {
    let report = report(LOAD).unwrap();
    assert_eq!(
        report.table(
            "open-loop",
            &["System", "Offered calls/s", "Achieved calls/s", "p50"]
        ),
        [
            "box|20000|20000|8.00",
            "box|80000|79950|11.00",
            "box|160000|121000, overloaded|51000.00"
        ]
    );
    let svg = report.svg("load-1.svg");
    let lines = shapes(&svg, BLUE, "polyline");
    let cross = lines.iter().find(|it| it.len() == 5).unwrap()[2];
    let medians = lines.iter().find(|it| it.len() != 5).unwrap();
    let [zero, end] = ["0", "200k"].map(|tick| place_of(&svg, tick).0);
    let load =
        |(x, _): (i32, i32)| (f64::from(x - zero) / f64::from(end - zero) * 20.0).round() * 1e4;
    assert_eq!(
        Vec::from_iter(medians.iter().copied().map(load)),
        [2e4, 8e4]
    );
    assert_eq!(load(cross), 16e4);
    // The axis ends at the largest p99 that was sustained.
    assert!(cross.1 < place_of(&svg, "50").1);
    report.assert_says("load-1.svg", "overload. Under 95%");
    report.assert_says("load-1.svg", "Dotted lines are p99");
}

#[test]
fn a_sweep_that_was_all_overload_is_still_drawn() {
    let table = "bytes,calls_per_second,achieved_calls_per_second,mean_us\n4,1000,0,9\n";
    report(table)
        .unwrap()
        .assert_says("load-1.svg", "overload. Under");
}

#[test]
fn a_run_that_says_it_was_overloaded_is_so_though_it_nearly_kept_up() {
    let table = "name,bytes,calls_per_second,achieved_calls_per_second,overloaded,mean_us\n\
                 a,4,500,499,false,9\na,4,1000,990,true,900\n";
    let achieved = report(table)
        .unwrap()
        .table("open-loop", &["Achieved calls/s"]);
    assert_eq!(achieved, ["499", "990, overloaded"]);
}

#[test]
fn open_loops_change_no_plot_of_closed_ones() {
    let open = BREAKDOWN.replace("\"bytes\"", "\"calls_per_second\": 5000, \"bytes\"");
    let open = open.replacen("\"workers\": 2", "\"workers\": 4", 1);
    let alone = report_of(&[("a.json", BREAKDOWN.as_bytes())], false).unwrap();
    let files = [
        ("a.json", BREAKDOWN.as_bytes()),
        ("b.json", open.as_bytes()),
    ];
    let both = report_of(&files, false).unwrap();
    let (kept, added): (Vec<_>, _) = both
        .plots()
        .into_iter()
        .partition(|it| alone.plots().contains(it));
    assert_eq!(
        added,
        ["breakdown-2.svg", "cdf-2.svg", "load-1.svg", "load-2.svg"]
    );
    assert_eq!(kept, alone.plots());
    for plot in kept {
        assert_eq!(both.svg(&plot), alone.svg(&plot), "{plot}");
    }
    assert_eq!(both.rows(), alone.rows());
}
