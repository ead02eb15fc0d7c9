//! From files to the page. The samples follow each tool's layout, with invented figures.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use wiresum_report::{Decimal, Error, Results, save};

const OSU: &str = include_str!("samples/osu.txt");
const NCCL: &str = include_str!("samples/nccl.txt");
const IMB: &str = include_str!("samples/imb.txt");
const CSV: &str = include_str!("samples/fpga.csv");
const ALLREDUCE: &str = include_str!("samples/allreduce-1.json");
const TRAIN: &str = include_str!("samples/train-1.json");
const ALL: [&str; 6] = [OSU, NCCL, IMB, CSV, ALLREDUCE, TRAIN];

const MPITOFINO: &str = "mpitofino on a Tofino, sending 16 KiB even for less (other hardware)";

struct Report {
    folder: TempDir,
    page: String,
}

fn report_of(files: &[(&str, &[u8])], published: bool) -> Result<Report, Error> {
    report_with(Results::default(), files, published)
}

fn report_with(
    mut results: Results,
    files: &[(&str, &[u8])],
    published: bool,
) -> Result<Report, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
        results.read(&folder.path().join(name))?;
    }
    if published {
        results.add_published();
    }
    let (page, plots) = (folder.path().join("page.html"), folder.path().join("plots"));
    save(&results, &page, Some(&plots))?;
    let page = fs::read_to_string(page).unwrap();
    Ok(Report { folder, page })
}

fn report(text: &str) -> Result<Report, Error> {
    report_of(&[("run.txt", text.as_bytes())], false)
}

fn of_all() -> Report {
    let names = [
        "osu.txt",
        "nccl.txt",
        "imb.txt",
        "fpga.csv",
        "ours.json",
        "train.json",
    ];
    let files = Vec::from_iter(names.into_iter().zip(ALL.map(str::as_bytes)));
    report_of(&files, true).unwrap()
}

impl Report {
    /// The system, workers, size and mean of each row of the table.
    fn rows(&self) -> Vec<String> {
        let rows = self
            .page
            .lines()
            .filter_map(|it| it.strip_prefix("<tr><td>"));
        let cells = rows.map(|row| Vec::from_iter(row.split("<td>")));
        cells
            .map(|it| [it[0], it[2], it[3], it[4]].join("|"))
            .collect()
    }

    fn svg(&self, plot: &str) -> String {
        fs::read_to_string(self.folder.path().join("plots").join(plot)).unwrap()
    }

    /// The words of a plot, which must be well-formed XML.
    fn words(&self, plot: &str) -> Vec<String> {
        let svg = self.svg(plot);
        let svg = roxmltree::Document::parse(&svg).unwrap();
        let texts = svg.descendants().filter(|it| it.has_tag_name("text"));
        texts.map(|it| it.text().unwrap().trim().into()).collect()
    }
}

#[track_caller]
fn assert_refused(text: &str, line: usize, words: &str) {
    let message = report(text).err().expect("it is refused").to_string();
    let place = format!("run.txt:{line}: ");
    assert!(
        message.contains(&place) && message.contains(words),
        "{message}"
    );
}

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
    for text in [OSU, NCCL, IMB, CSV, ALLREDUCE] {
        let windows = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [windows.as_bytes(), &wide] {
            let found = report_of(&[("run.txt", bytes)], false).unwrap();
            assert_eq!(found.rows(), report(text).unwrap().rows());
        }
    }
    let sheet =
        "Times\n\nName; Workers ;Bytes;Mean us;\nU280;2;32;1,25;\n;;;;\nU280;8;32;\"1,5\";\n";
    assert_eq!(report(sheet).unwrap().rows(), report(CSV).unwrap().rows());
}

#[test]
fn whole_numbers_may_be_written_as_floats_unless_that_is_ambiguous() {
    for table in [
        "workers,bytes,mean_us\n2.0,32.0,1.5\n",
        "workers;bytes;mean_us\n2,0;32,00;1,5\n",
        "workers,bytes,mean_us\n2e0,3.200000000000000000e+01,1.5\n",
    ] {
        assert_eq!(report(table).unwrap().rows(), ["run|2|32 B|1.50"]);
    }
    assert_refused("bytes,mean_us\n32.5,1\n", 2, "not a whole number");
    assert_refused("bytes,mean_us\n1e30,1\n", 2, "not a whole number");
    assert_refused("bytes;mean_us\n32.000;1\n", 2, "thousands separator");
    assert_refused("bytes,mean_us\n\"1,000\",1\n", 2, "thousands separator");
}

#[test]
fn grouped_thousands_are_read_only_where_the_decimal_mark_is_known() {
    let expected = ["run||1 KiB|1658.00", "run||32 B|950.50"];
    for table in [
        "bytes;mean_us\n1.024;1.658\n32;950,5\n",
        "bytes\tmean_us\n1,024\t1,658\n32\t950.5\n",
        "bytes,mean_us\n\"1,024\",\"1,658.00\"\n32,950.5\n",
        "bytes;mean_us\n1 024;1\u{202f}658\n32;950,5\n",
    ] {
        assert_eq!(report(table).unwrap().rows(), expected, "{table}");
    }
    let printed = report("bytes,mean_us\n32,7.891\n64,12.000\n").unwrap();
    assert_eq!(printed.rows(), ["run||32 B|7.89", "run||64 B|12.00"]);

    let open = "bytes;mean_us\n32;950\n64;1.658\n";
    for table in [open, &open.replace(';', ","), &open.replace('.', ",")] {
        assert_refused(table, 3, "--decimal");
    }
    for (decimal, time) in [(Decimal::Point, "1.66"), (Decimal::Comma, "1658.00")] {
        let mut results = Results::default();
        results.decimal = Some(decimal);
        let report = report_with(results, &[("run.csv", open.as_bytes())], false);
        assert_eq!(report.unwrap().rows()[1], format!("run||64 B|{time}"));
    }
    assert_refused("bytes;mean_us\n4;1.5\n8;2,5\n", 3, "mark is a point");
    assert_refused("bytes;mean_us\n4;1,5\n8;1.23.4\n", 3, "mark is a comma");
}

#[test]
fn a_row_that_sums_up_others_is_refused() {
    for row in [
        "Total,10,64,2.75",
        "TOTAL:,,,2.75",
        "Average,5,32,1.375",
        "U280 Max,8,32,1.5",
        "Grand Total",
    ] {
        assert_refused(&format!("{CSV}{row}\n"), 4, "looks like a summary");
    }
    assert_refused("run,bytes,mean_us\nTotal,9,9\n1,4,1\n", 2, "\"Total\"");
    let table = "name,bytes,mean_us\na,32,1.25\na,64,1.5\n";
    for rows in [
        ",96,2.75\n",
        "Yhteensä,96,2.75\nb,4,1\n",
        "Keskiarvo,48,1.375\n",
    ] {
        assert_refused(&format!("{table}{rows}"), 4, "the sum or the average");
    }
    assert_refused("bytes,mean_us\n32,1.25\n64,1.5\n96,2.75\n", 4, "the sum");
}

#[test]
fn results_that_only_resemble_summaries_are_read() {
    for table in [
        "op,bytes,mean_us\nsum,4,1\nmax,8,1\nmin,12,1\n",
        "name,bytes,mean_us\ntotal,4,1\ntotal,8,1\ntotal,16,1\n",
        "name,bytes,mean_us\nU280,32,1\nXeon Max,32,2\nEPYC,32,1.5\n",
        "format_version,bytes,mean_us\n1,4,1\n1,8,2\n1,12,3\n",
    ] {
        assert_eq!(report(table).unwrap().rows().len(), 3, "{table}");
    }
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

/// The pixel rows of the first `tag` in a line's colour that has `corners` points.
fn heights(svg: &str, colour: &str, tag: &str, corners: usize) -> Vec<i32> {
    let svg = roxmltree::Document::parse(svg).unwrap();
    let shapes = svg
        .descendants()
        .filter(|it| it.has_tag_name(tag) && it.attributes().any(|it| it.value() == colour));
    let mut shapes = shapes.map(|shape| {
        let points = shape.attribute("points").unwrap().split_whitespace();
        Vec::from_iter(points.map(|it| it.split_once(',').unwrap().1.parse().unwrap()))
    });
    shapes.find(|it| it.len() == corners).unwrap()
}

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
        let a = centre(heights(&svg, "#0072B2", "polygon", 8));
        let b = centre(heights(&svg, "#D55E00", "polygon", 4));
        let bar = heights(&svg, "#0072B2", "polyline", 6);
        assert!(bar[5] < a && a < b && b == bar[0], "{a} {b} {bar:?}");
        let words = report.words("latency-1.svg").join("|");
        assert!(words.contains("Median time") && words.contains("Bars span"));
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
    let [first, second] = ["#0072B2", "#D55E00"].map(|it| heights(&svg, it, "polyline", 3));
    assert_eq!(first, second);
    assert!(report.page.contains("kernel: 6.1 or 7.3."));
}

#[test]
fn groups_that_imb_ran_at_once_are_read_and_labelled() {
    assert_eq!(
        report(include_str!("samples/imb-multi.txt"))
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
fn a_file_that_is_cut_anywhere_is_refused_or_has_no_wrong_time() {
    for text in [OSU, NCCL, IMB, ALLREDUCE] {
        let whole = report(text).unwrap().rows();
        for cut in (0..text.len()).filter(|cut| text == OSU || cut % 7 == 0) {
            match report(&text[..cut]) {
                // Nothing marks the end of OSU's table.
                Ok(part) if text == OSU => assert!(whole.starts_with(&part.rows()), "at {cut}"),
                Ok(part) => assert_eq!(part.rows(), whole, "at {cut}"),
                Err(error) => assert!(matches!(error, Error::Input { .. }), "{error}"),
            }
        }
    }
}

#[test]
fn errors_name_the_line_and_the_cause() {
    assert_refused("\n\nhello\n", 3, "this is not");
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

#[test]
fn damaged_files_never_panic() {
    let mut random = fastrand::Rng::with_seed(6);
    let tokens = [
        "0",
        "-1",
        "1e308",
        "1e-308",
        "18446744073709551615",
        "",
        "\n",
        "\"",
        "é",
    ];
    let mut drawn = 0;
    for text in ALL.into_iter().cycle().take(600) {
        let mut words = Vec::from_iter(text.split_inclusive([' ', ',', '\n']).map(String::from));
        let long = Vec::from_iter(words.iter_mut().filter(|it| it.len() > 1));
        let word = random.choice(long).unwrap();
        word.replace_range(..word.len() - 1, random.choice(tokens).unwrap());
        if let Ok(report) = report(&words.concat()) {
            assert!(!report.page.contains("NaN"));
            drawn += 1;
        }
    }
    assert!(drawn > 100);
}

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
    report_of(
        &[("<i>.csv", csv.as_bytes()), ("b.json", json.as_bytes())],
        true,
    )
    .unwrap()
}

#[test]
fn labels_stay_text() {
    let report = with_markup();
    assert!(
        report
            .words("latency-1.svg")
            .contains(&format!("{MARKUP}\u{fffd}"))
    );
    for tag in ["<script", "<img", "<i>", "<b "] {
        assert!(!report.page.contains(tag), "{tag}");
    }
}

/// The page's document, as Chromium has built it.
fn in_browser(folder: &Path) -> String {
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
        .arg(folder.join("page.html"))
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
        let document = in_browser(report.folder.path());
        let plots = fs::read_dir(report.folder.path().join("plots")).unwrap();
        assert_eq!(document.matches("</svg>\n</figure>").count(), plots.count());
        assert!(document.contains("</table>"));
        assert!(!document.contains("<script") && !document.contains("<img"));
    }
}
