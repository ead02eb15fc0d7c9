//! Benchmark results. Those that are read can be drawn, and no label becomes markup.

use std::fs;

use wiresum_report::{Results, save};

use super::{path, taken, write};
use crate::Target;
use crate::input::Input;

pub const REPORT: Target = Target {
    name: "report",
    run,
    seeds: || {
        let samples = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../bench/report/tests/samples"
        );
        let samples = fs::read_dir(samples).unwrap();
        let seeds = |sample: Vec<u8>| {
            [0, DRAW, BESIDE_A_LOG].map(|choice| [&[choice], &sample[..]].concat())
        };
        let samples = samples.map(|file| fs::read(file.unwrap().path()).unwrap());
        samples.flat_map(seeds).collect()
    },
};

/// Drawing takes far longer than reading, so this first byte asks for it.
const DRAW: u8 = 1;
/// And this one, which first reads a log whose results the input may have too.
const BESIDE_A_LOG: u8 = 2;
const LOG: &[u8] = include_bytes!("../../../../bench/report/tests/samples/loopback.hlog");

fn run(input: &[u8]) -> bool {
    let (mut input, mut results) = (Input(input), Results::default());
    let choice = input.byte();
    if choice == BESIDE_A_LOG {
        results.read(&write("log", LOG)).unwrap();
    }
    if taken(results.read(&write("results", input.0))).is_none() {
        return false;
    }
    if [DRAW, BESIDE_A_LOG].contains(&choice) {
        save(&results, &path("page"), None).unwrap();
        let page = fs::read_to_string(path("page")).unwrap();
        assert!(!page.contains("<script"));
        for (start, _) in page.match_indices("<svg") {
            let end = start + page[start..].find("</figure>").unwrap();
            roxmltree::Document::parse(&page[start..end]).unwrap();
        }
    }
    true
}
