//! HdrHistogram's interval logs.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Serializer, V2Serializer};

use crate::harness::{BLUE, Report, assert_refused, place_of, report, report_of, shapes};
use crate::samples::*;

fn figures(report: &Report) -> Vec<String> {
    let times = [
        "Workers",
        "Size",
        "Mean",
        "p50",
        "p90",
        "p99",
        "Confidence interval of p50",
    ];
    [
        report.table("times", &times),
        report.table("runs", &["Timed calls", "Repeats"]),
    ]
    .concat()
}

fn serialised(nanoseconds: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut histogram = Histogram::<u64>::new_with_max(86_400_000_000_000, 3).unwrap();
    nanoseconds
        .into_iter()
        .for_each(|it| histogram.record(it).unwrap());
    let mut bytes = Vec::new();
    V2Serializer::new()
        .serialize(&histogram, &mut bytes)
        .unwrap();
    bytes
}

/// One line, with a checksum that fits whatever the histogram holds.
fn log_of(serialised: &[u8]) -> String {
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::fast());
    deflater.write_all(serialised).unwrap();
    let stream = deflater.finish().unwrap();
    let head = [0x1c84_9314, stream.len() as u32].map(u32::to_be_bytes);
    let text = STANDARD.encode([head.concat(), stream].concat());
    format!("Tag=mpi-wiresum_f32_64B_4w,0.000,1.000,1.000,{text}\n")
}

#[test]
fn a_log_gives_the_figures_of_the_json_of_its_run() {
    let log = report(LOG).unwrap();
    assert_eq!(log.rows().len(), 2);
    assert_eq!(figures(&log), figures(&report(LOOPBACK_JSON).unwrap()));
    assert!(log.page.contains("<code>links</code> loopback"));
}

#[test]
fn one_slow_call_in_a_million_ends_the_cdf() {
    let times = (1..1_000_000)
        .map(|call| 10_000 + call % 990)
        .chain([5_000_000]);
    let report = report(&log_of(&serialised(times))).unwrap();
    assert_eq!(report.rows(), ["mpi-wiresum, f32|4|64 B|10.50"]);
    let svg = report.svg("cdf-1.svg");
    let end = *shapes(&svg, BLUE, "polyline")[0].last().unwrap();
    assert!((end.0 - place_of(&svg, "5k").0).abs() <= 1);
    assert_eq!(end.1, place_of(&svg, "99.9999%").1);
}

#[test]
fn a_log_beside_its_json_or_csv_only_adds_the_distribution() {
    for own in [LOOPBACK_JSON, LOOPBACK_CSV] {
        let alone = report(own).unwrap();
        assert!(!alone.plots().contains(&"cdf-1.svg".into()));
        let (log, own) = (("run.hlog", LOG.as_bytes()), ("run.txt", own.as_bytes()));
        for files in [[log, own], [own, log]] {
            let both = report_of(&files, false).unwrap();
            assert_eq!(both.rows(), alone.rows());
            assert_eq!(both.svg("latency-1.svg"), alone.svg("latency-1.svg"));
            both.assert_says("cdf-1.svg", "wiresum, udp to udp");
        }
    }
    let other = LOOPBACK_JSON.replace("\"repeat_p50_us\":[", "\"repeat_p50_us\":[1");
    let files = [("a.hlog", LOG.as_bytes()), ("b.json", other.as_bytes())];
    assert_eq!(report_of(&files, false).unwrap().rows().len(), 4);
}

#[test]
fn joined_logs_keep_their_own_names_and_loads() {
    let report = report(&[OPEN_LOG, LOG, LOG].concat()).unwrap();
    assert_eq!(
        report.table("open-loop", &["System", "Offered calls/s"]),
        [
            "rack &quot;7&quot;, wiresum|20000",
            "rack &quot;7&quot;, wiresum|40000"
        ]
    );
    assert_eq!(
        report.table("times", &["System"]),
        ["wiresum", "wiresum", "wiresum, run 2", "wiresum, run 2"]
    );
    report.assert_says("load-1.svg", "Overload is not marked");
}

#[test]
fn a_log_that_is_cut_within_a_line_or_a_repeat_is_refused() {
    let lines = Vec::from_iter(LOG.split_inclusive('\n'));
    let (last, before) = lines.split_last().unwrap();
    for kept in 4..last.len() - 1 {
        assert_refused(&(before.concat() + &last[..kept]), lines.len(), "cut short");
    }
    let message = report(&before.concat()).err().unwrap().to_string();
    assert!(message.contains("has 5 of the 6 repeats"), "{message}");
    assert_refused(&LOG[..100], 2, "cut short");
    assert_refused(&lines[..6].concat(), 6, "no AllReduce");
}

#[test]
fn a_changed_letter_in_a_histogram_is_refused() {
    let log = log_of(&serialised([900, 1500, 70_000]));
    for at in log.find("HIST").unwrap()..log.len() - 5 {
        let mut changed = log.clone();
        changed.replace_range(at..=at, if &log[at..=at] == "A" { "B" } else { "A" });
        // A deflate stream has a few bits that mean nothing.
        match report(&changed) {
            Ok(found) => assert_eq!(found.page, report(&log).unwrap().page),
            Err(error) => assert!(error.to_string().contains(":1: the histogram is damaged")),
        }
    }
}

#[test]
fn a_histogram_cannot_ask_for_memory() {
    let whole = serialised([1000]);
    let with = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let with_counts =
        |counts: &[u8]| [&with(4, &(counts.len() as u32).to_be_bytes())[..40], counts].concat();
    for (histogram, words) in [
        (with(4, &[0xff; 4]), "damaged"),
        (with(15, &[5]), "precision"),
        (with(24, &[0x7f]), "range"),
        (with_counts(&vec![0; 8 << 20]), "damaged"),
        (with_counts(&[0xff; 9]), "damaged"),
        (with_counts(&[]), "no call"),
    ] {
        assert_refused(&log_of(&histogram), 1, words);
    }
}

#[test]
fn damage_under_a_right_checksum_never_panics() {
    let (mut random, mut drawn) = (fastrand::Rng::with_seed(2), 0);
    for _ in 0..300 {
        let mut histogram = serialised([0, 900, 901, 1500, 70_000, 1 << 40]);
        for _ in 0..2 {
            let at = random.usize(20..histogram.len());
            histogram[at] = random.u8(..);
        }
        if let Ok(report) = report(&log_of(&histogram)) {
            assert!(!report.page.contains("NaN"));
            drawn += 1;
        }
    }
    assert!(drawn > 30, "{drawn}");
}

#[test]
fn the_log_of_another_program_is_refused() {
    assert_refused(
        &LOG.replace("Tag=wiresum_i32_", "Tag="),
        7,
        "not like wiresum_i32",
    );
    let untagged = ["32B", "1024B"].iter().fold(LOG.to_owned(), |log, size| {
        log.replace(&format!("Tag=wiresum_i32_{size}_2w,"), "")
    });
    assert_refused(&untagged, 7, "only logs of `bench allreduce`");
}
