//! The stacked bars of a call's parts.

use crate::harness::{place_of, report};
use crate::samples::*;

/// The left and right edge of each filled part of the bars.
fn parts(svg: &str) -> Vec<[i32; 2]> {
    let svg = roxmltree::Document::parse(svg).unwrap();
    let number = |it: roxmltree::Node, name| it.attribute(name).unwrap().parse::<i32>().unwrap();
    let parts = svg.descendants().filter(|it| it.has_tag_name("rect"));
    let parts =
        parts.filter(|&it| it.attribute("fill") != Some("none") && number(it, "height") == 26);
    parts
        .map(|it| [number(it, "x"), number(it, "x") + number(it, "width")])
        .collect()
}

#[test]
fn parts_are_stacked_to_scale_and_listed() {
    for text in [BREAKDOWN, BREAKDOWN_CSV] {
        let report = report(text).unwrap();
        let svg = report.svg("breakdown-1.svg");
        let [zero, eight] = ["0", "8"].map(|tick| f64::from(place_of(&svg, tick).0));
        let time = |column| ((f64::from(column) - zero) / (eight - zero) * 32.0).round() / 4.0;
        assert_eq!(
            Vec::from_iter(parts(&svg).into_iter().map(|edges| edges.map(time))),
            [
                [0.0, 2.0],
                [2.0, 6.0],
                [6.0, 6.5],
                [6.5, 8.0],
                [0.0, 2.0],
                [2.0, 4.25],
                [4.25, 5.0]
            ]
        );
        let columns = [
            "Host",
            "Network",
            "Switch",
            "Straggler",
            "p50 in the switch",
            "Timestamps",
            "Reading a rank's clock, ns",
            "Reading the switch's, ns",
        ];
        assert_eq!(
            report.table("parts", &columns),
            [
                "2.000|4.000|0.500|1.500|0.412|nic|21.5|18.0",
                "2.000|2.250|in network|0.750||socket|21.5|"
            ]
        );
    }
}

#[test]
fn a_switch_without_timestamps_is_said_to_be_in_the_network() {
    let tofino = report(BREAKDOWN).unwrap();
    tofino.assert_says("breakdown-1.svg", "Network and switch");
    tofino.assert_says("breakdown-1.svg", "the network's time includes it");
    let known = report(&BREAKDOWN.replace("null", "0")).unwrap();
    let words = known.words("breakdown-1.svg").join(" ");
    assert!(!words.contains("and switch") && !words.contains("includes"));
}

#[test]
fn sizes_share_a_plot_while_their_bars_can_be_seen() {
    let table = "bytes,mean_us,host_us,network_us,straggler_us\n32,4,1,3,0\n1024,8,2,6.5,-0.5\n65536,90,30,50,10\n";
    let report = report(table).unwrap();
    report.assert_says("breakdown-1.svg", "1 KiB: run");
    report.assert_says("breakdown-1.svg", "below zero");
    report.assert_says("breakdown-2.svg", "64 KiB: run");
}
