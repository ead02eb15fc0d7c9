//! Each tool's output, as it is printed and as it is saved.

use crate::harness::{assert_refused, report, report_of};
use crate::samples::*;

#[test]
fn each_format_gives_its_sizes_workers_and_mean_times() {
    let rows = |text| report(text).unwrap().rows();
    assert_eq!(
        rows(OSU),
        [
            "run, MPI_INT|2|4 B|11.25",
            "run, MPI_INT|2|32 B|12.50",
            "run, MPI_INT|2|1 MiB|840.75"
        ]
    );
    assert_eq!(
        rows(NCCL),
        [
            "run, float sum|2|32 B|14.10",
            "run, float sum|2|1 MiB|96.40"
        ]
    );
    assert_eq!(
        rows(IMB),
        ["run|2|32 B|9.50", "run|4|32 B|19.75", "run|4|1 MiB|1500.00"]
    );
    assert_eq!(rows(CSV), ["U280|2|32 B|1.25", "U280|8|32 B|1.50"]);
    assert_eq!(
        rows(ALLREDUCE)[..2],
        ["wiresum, udp to xdp|2|32 B|10.50", "mpi, tcp|2|32 B|17.00"]
    );
}

#[test]
fn files_are_read_as_launchers_and_spreadsheets_leave_them() {
    let expected = |text: &str| report(text).unwrap().rows();
    for text in [OSU, NCCL, IMB] {
        let tagged = text.replace('\n', "\n[1,0]<stdout>:");
        assert_eq!(
            expected(&format!("[1,0]<stdout>:{tagged}\n")),
            expected(text)
        );
    }
    for text in [OSU, OSU_TAIL, NCCL, IMB, CSV, ALLREDUCE, LOG] {
        let windows = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [windows.as_bytes(), &wide] {
            let found = report_of(&[("run.txt", bytes)], false).unwrap();
            assert_eq!(found.rows(), report(text).unwrap().rows());
        }
    }
    assert_eq!(expected(&OSU.replace("e L", "e\u{a0}L")), expected(OSU));
    let sheet =
        "Times\n\nName; Workers ;Bytes;Mean us;\nU280;2;32;1,25;\n;;;;\nU280;8;32;\"1,5\";\n";
    assert_eq!(report(sheet).unwrap().rows(), report(CSV).unwrap().rows());
}

#[test]
fn no_column_or_unit_is_guessed() {
    assert_refused("bytes,mean_us,Mean us\n4,1,2\n", 1, "two columns");
    assert_refused("bytes,mean_ms\n4,1\n", 1, "no column mean_us");
    assert_refused("bytes,mean_us,oversubscribed\n4,1,WAHR\n", 2, "WAHR");
    assert_refused(&CSV.replace("U280,8", "#U280,8"), 3, "may be a comment");
    assert_refused(&OSU.replace("(us)", "(ms)"), 5, "not Avg Latency(us)");
    assert_refused(&OSU.replace("Avg", "Max"), 5, "not Avg Latency(us)");
    assert_refused(&NCCL.replace("(us)", "(ms)"), 9, "not in (us)");
    for (text, line) in [(OSU, 8), (NCCL, 12), (IMB, 26)] {
        let spell = |size| text.replace("1048576  ", &format!("{size}  "));
        assert_refused(&spell("1,048,576"), line, "digits alone");
        assert_refused(&spell("1M"), line, "digits alone");
        assert_refused(&spell("1 048 576"), line, "more than the header's");
    }
    let full = "# OSU MPI Allreduce Latency Test v7.5\n\
        # Size  Avg Latency(us)  Min Latency(us)  Max Latency(us)  Iterations  Validation\n\
        4  1.50  1.00  2.00  1000  Pass\n";
    assert_eq!(report(full).unwrap().rows(), ["run||4 B|1.50"]);
}

#[test]
fn groups_that_imb_ran_at_once_are_read_and_labelled() {
    assert_eq!(
        report(include_str!("../samples/imb-multi.txt"))
            .unwrap()
            .rows(),
        [
            "run, 2 groups at once|2|32 B|11.50",
            "run, 3 groups at once, group 0|4|32 B|21.50",
            "run, 3 groups at once, group 1|4|32 B|22.50",
            "run, 3 groups at once, group 2|4|32 B|23.50",
            "run|4|32 B|19.75"
        ]
    );
}

#[test]
fn errors_name_the_line_and_the_cause() {
    assert_refused("\n\nhello\n", 3, "this is not");
    assert_refused(&format!("\x1b[32m{LOG}"), 1, "colour codes");
    assert_refused("", 1, "this is not");
    assert_refused(OSU.strip_suffix("5\n").unwrap(), 8, "cut short");
    assert_refused(&OSU.replace("Allreduce", "Broadcast"), 8, "no AllReduce");
    assert_refused(&NCCL.replace("0 OK", "2 FAILED"), 13, "wrong results");
    assert_refused(
        &NCCL.replace("all_reduce", "reduce"),
        1,
        "not all_reduce_perf",
    );
    assert_refused(&IMB.replace("19.75", "nan"), 25, "\"nan\"");
    assert_refused(&ALLREDUCE[..ALLREDUCE.len() - 4], 9, "cut short");
    assert_refused(
        &ALLREDUCE.replace("version\": 1", "version\": 2"),
        1,
        "later wiresum",
    );
    assert_refused("{\"memory_gbit_per_s\": 1}", 1, "is not from");
    assert_refused("title\nbytes,mean_us,workers\n4,1,2\n8,1", 4, "2 cells");
    assert_refused("bytes,mean_us\n4,1,5\n", 2, "3 cells");
    assert_refused(&NCCL.replace(" 8 ", " 4 "), 10, "no AllReduce");
    assert_refused("bytes,mean_us\n4,\"1,234\"\n", 2, "\"1,234\"");
    assert_refused("bytes,mean_us\n4,-1\n", 2, "above 0");
    assert_refused("bytes,p50_us\n4,1\n", 1, "no column mean_us");
}

#[test]
fn osu_keeps_its_percentiles_in_any_column() {
    let tail = report(OSU_TAIL).unwrap();
    assert_eq!(
        tail.table("times", &["Mean", "p50", "p90", "p99"]),
        ["11.25|10.75|12.25|19.50", "12.50|11.50|13.75|24.25"]
    );
    tail.assert_says("latency-1.svg", "Median time");
    tail.assert_says("tail-1.svg", "of a call's mean over ranks");

    // The head of P100 fills its column, and touches the one before.
    let chosen = "# OSU MPI Allreduce Latency Test v7.5\n\
        # Size  Avg Latency(us)  P95 Tail Lat(us)   P5 Tail Lat(us)P100 Tail Lat(us)  Transmit Size\n\
        4  1.50  3.00  1.00  9.00  4\n";
    let found = report(chosen).unwrap();
    assert_eq!(
        found.table("times", &["p5", "p95", "p100"]),
        ["1.00|3.00|9.00"]
    );
    found.assert_says("latency-1.svg", "Mean time");
    assert_refused(&chosen.replace("P95", "P195"), 2, "not like P99");
    assert_refused(&chosen.replace("3.00", "inf"), 3, "P95 is \"inf\"");
}

#[test]
fn new_fields_that_make_no_sense_are_refused() {
    for (old, new, words) in [
        ("[9.0, 0.9]", "[7.0, 0.9]", "both rising"),
        ("[120.0, 1]", "[120.0, 100]", "share of 1"),
        ("[7.4, ", "[0, ", "not above 0"),
        ("\"host\": 2.0", "\"host\": 1e300", "no time"),
        (
            "\"retransmits\"",
            "\"calls_per_second\": 0, \"retransmits\"",
            "has a load",
        ),
    ] {
        assert_refused(&BREAKDOWN.replace(old, new), 1, words);
    }
    assert_refused(&BREAKDOWN_CSV.replace(",2.25,", ",,"), 3, "needs host_us");
    assert_refused(&BREAKDOWN_CSV.replace(",2.25,", ",nan,"), 3, "not a number");
    assert_refused(&BREAKDOWN_CSV.replace("7.4 ", ""), 2, "of 6 repeats");
}
