//! From files to the page. The samples follow each tool's layout, with invented figures.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use wiresum_report::{Error, Results, save};

const OSU: &str = include_str!("samples/osu.txt");
const NCCL: &str = include_str!("samples/nccl.txt");
const IMB: &str = include_str!("samples/imb.txt");
const CSV: &str = include_str!("samples/fpga.csv");
const ALLREDUCE: &str = include_str!("samples/allreduce-1.json");
const TRAIN: &str = include_str!("samples/train-1.json");
const ALL: [&str; 6] = [OSU, NCCL, IMB, CSV, ALLREDUCE, TRAIN];

struct Report {
    folder: TempDir,
    page: String,
}

fn report_of(files: &[(&str, &[u8])], published: bool) -> Result<Report, Error> {
    let (folder, mut results) = (tempfile::tempdir().unwrap(), Results::default());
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

    /// The words of a plot, which must be well-formed XML.
    fn words(&self, plot: &str) -> Vec<String> {
        let svg = fs::read_to_string(self.folder.path().join("plots").join(plot)).unwrap();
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
        ("latency-1.svg", "mpitofino on a Tofino (other hardware)"),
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
