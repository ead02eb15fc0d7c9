//! The files and the plots of a report.

use std::fs;

use super::rlimits::{Rlimits, SMALL, empty, refused, works};
use crate::train_folder::Folder;

const FILE_BYTES: usize = 64 << 20;

fn table(rows: usize, row: impl Fn(usize) -> String) -> Folder {
    let rows = String::from_iter((1..=rows).map(|number| row(number) + "\n"));
    let header = "name,workers,bytes,mean_us,oversubscribed";
    Folder::with(&[("times", &format!("{header}\n{rows}"))])
}

fn plots(folder: &Folder, kind: &str) -> usize {
    works(folder, "report times --svg plots");
    let files = fs::read_dir(folder.path("plots")).unwrap().flatten();
    let names = files.map(|file| file.file_name().into_string().unwrap());
    names.filter(|name| name.starts_with(kind)).count()
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_file_has_64_mib() {
    let folder = empty();
    let mut text = "# OSU MPI Allreduce Latency Test\n# Size Avg Latency(us)\n4 1.25\n".to_owned();
    text += &format!("{:1000}\n", "#").repeat(FILE_BYTES / 1000);
    folder.write("times", &text[..FILE_BYTES]);
    works(&folder, "report times");
    folder.write("times", &text[..FILE_BYTES + 1]);
    refused(&folder, "report times", "at most 64 MiB");
}

/// Each with a label of its own, which is the most work.
#[test]
fn a_report_has_20000_results() {
    let row = |number| format!("system {number},2,32,1,true");
    works(&table(20_000, row), "report times");
    refused(&table(20_001, row), "report times", "20,000 results");
    refused(&table(10_001, row), "report times times", "20,000 results");
}

#[test]
#[ignore = "slow: run by make test-all"]
fn small_results_and_long_labels_take_no_more_memory_than_others() {
    let (folder, osu) = (empty(), "# OSU MPI Allreduce Latency Test\n");
    let limits = Rlimits {
        cpu_seconds: 60,
        ..SMALL
    };
    for text in [
        format!("{osu}# Size Avg Latency(us)\n{}", "4 1\n".repeat(2_000_000)),
        format!("{{\"results\": [{}{{}}]}}", "{},".repeat(2_000_000)),
    ] {
        folder.write("times", text);
        limits.fails(&folder, "report times", 2, "result");
    }
    let (kind, rows) = ("x".repeat(1 << 20), "4 1.25\n".repeat(1000));
    folder.write(
        "times",
        format!("{osu}# Datatype: {kind}\n# Size Avg Latency(us)\n{rows}"),
    );
    works(&folder, "report times");
}

#[test]
fn a_plot_has_16_lines_and_a_kind_24_plots() {
    let system = |number| format!("system {number},2,32,1,");
    assert_eq!(plots(&table(16, system), "latency"), 1);
    assert_eq!(plots(&table(17, system), "latency"), 2);
    for counts in [24, 25] {
        let folder = table(counts, |workers| format!("one,{workers},32,1,"));
        assert_eq!(plots(&folder, "latency"), 24);
        let page = String::from_utf8(folder.read("report.html")).unwrap();
        assert_eq!(page.contains("are left out"), counts > 24);
    }
}

#[test]
fn a_header_is_within_100_lines() {
    let folder = empty();
    let file = |above| "note\n".repeat(above) + "bytes,mean_us\n4,1\n";
    folder.write("times", file(99));
    works(&folder, "report times");
    folder.write("times", file(100));
    refused(&folder, "report times", "first 100 lines");
}

/// A line of a histogram log, with one call of 19 µs.
fn interval(bytes: usize) -> String {
    let histogram = "HISTFAAAACR4nJNpmSzMwMDAzAABMJqRgcFvykR/Bgb7DxCBvUFMAGAPBVA=";
    format!("Tag=wiresum_i32_{bytes}B_2w,0.000,0.000,0.019,{histogram}\n")
}

#[test]
fn a_result_has_1000_repeats_and_1000_points_of_a_cdf() {
    let folder = empty();
    let json = |field: &str, item, count| {
        let list = vec![item; count].join(",");
        format!(r#"{{"bytes": 4, "mean_us": 1, "{field}": [{list}]}}"#)
    };
    let files = |count| {
        let lists = [
            json("repeat_p50_us", "1", count),
            json("cdf_us", "[1,1]", count),
        ];
        lists.into_iter().chain([interval(4).repeat(count)])
    };
    for (most, too_many) in files(1000).zip(files(1001)) {
        folder.write("times", most);
        works(&folder, "report times");
        folder.write("times", too_many);
        refused(&folder, "report times", "1,000");
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_log_has_50000_intervals_and_20000_tags() {
    let folder = empty();
    let log = |lines: usize, tags: usize| {
        String::from_iter((0..lines).map(|line| interval(1 + line % tags)))
    };
    let limits = Rlimits {
        cpu_seconds: 120,
        ..SMALL
    };
    folder.write("times", log(50_000, 12_500));
    limits.works(&folder, "report times");
    folder.write("times", log(50_001, 12_500));
    refused(&folder, "report times", "50,000 intervals");
    folder.write("times", log(20_001, 20_001));
    refused(&folder, "report times", "20,000 results");
}
