//! Percentiles and CDFs.

use crate::harness::{BLUE, RED, place_of, report, report_of, shapes};
use crate::samples::*;

#[test]
fn a_cdf_gives_each_nine_the_same_room_and_ends_at_the_slowest_call() {
    let report = report(&BREAKDOWN.replace("[120.0, 1]", "[200.0, 1]")).unwrap();
    let svg = report.svg("cdf-1.svg");
    let rows = ["90%", "99%", "99.9%", "99.99%", "99.999%"].map(|it| place_of(&svg, it).1);
    assert!(
        rows.windows(2)
            .all(|it| (it[0] - it[1] - (rows[0] - rows[1])).abs() <= 1 && it[0] > it[1])
    );
    let curve = &shapes(&svg, BLUE, "polyline")[0];
    assert_eq!(Vec::from_iter(curve[2..].iter().map(|it| it.1)), rows);
    assert_eq!(curve[6].0, place_of(&svg, "200").0);
    // The second system has three percentiles and a mark in the legend, but no CDF.
    assert_eq!(shapes(&svg, RED, "polygon").len(), 4);
    assert!(shapes(&svg, RED, "polyline").is_empty());
}

#[test]
fn osu_is_compared_at_a_size_that_others_have_too() {
    let files = [
        ("osu.txt", OSU_TAIL.as_bytes()),
        ("a.json", BREAKDOWN.as_bytes()),
    ];
    let report = report_of(&files, false).unwrap();
    for plot in ["tail-1.svg", "cdf-1.svg"] {
        for words in ["of 32 B", "osu, MPI_INT", "box, wiresum", "mean over ranks"] {
            report.assert_says(plot, words);
        }
    }
}
