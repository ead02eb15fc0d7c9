//! The Wireshark dissector under tshark, on packets from the real encoder and from a real job.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use wiresum_lab::{Layout, Network};
use wiresum_testkit::{privileged, program};

use super::samples::{self, Sample};
use super::tools::{Logged, printed, repository, tool};
use crate::common::{background, eventually};

/// The dissector knows the usual port. On any other, only its heuristic finds the packets.
const USUAL_PORT: u16 = 9471;
const OTHER_PORT: u16 = 19_471;
const WHOLE: usize = 65_535;

/// One row for each frame, with the values of these fields.
pub fn dissect(capture: &Path, options: &[&str], fields: &[&str]) -> Vec<Vec<String>> {
    let mut tshark = tool("tshark", "-n -T fields -o udp.try_heuristic_first:TRUE");
    let script = repository().join("packaging/wiresum.lua");
    tshark.arg(format!("-Xlua_script:{}", script.display()));
    tshark
        .env("HOME", capture.parent().unwrap())
        .arg("-r")
        .arg(capture);
    tshark.args(options).args(["-e", "_ws.lua.error"]);
    tshark.args(fields.iter().flat_map(|field| ["-e", field]));
    let table = printed(tshark.args(["-e", "frame.number"]));
    let row = |line: &str| {
        let cells = Vec::from_iter(line.split('\t').map(str::to_owned));
        assert_eq!(cells[0], "", "a Lua error: {line}");
        cells[1..=fields.len()].to_vec()
    };
    table.lines().map(row).collect()
}

/// Dissects these datagrams from a pcap file of raw IP packets, which holds `kept` bytes of each.
fn dissect_datagrams(
    datagrams: &[&[u8]],
    port: u16,
    kept: usize,
    fields: &[&str],
) -> Vec<Vec<String>> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut file = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 262_144, 101]);
    for datagram in datagrams {
        let (length, kept) = (datagram.len() as u16, &datagram[..kept.min(datagram.len())]);
        file.extend(words(&[
            0,
            0,
            28 + kept.len() as u32,
            28 + u32::from(length),
        ]));
        let ip = [0x4500, 28 + length, 0, 0, 0x4011, 0, 0x0a00, 1, 0x0a00, 2];
        let udp = [50_000, port, 8 + length, 0];
        file.extend(ip.into_iter().chain(udp).flat_map(u16::to_be_bytes));
        file.extend(kept);
    }
    let folder = tempfile::tempdir().unwrap();
    let capture = folder.path().join("made.pcap");
    fs::write(&capture, file).unwrap();
    let rows = dissect(&capture, &[], fields);
    assert_eq!(rows.len(), datagrams.len());
    rows
}

fn datagrams(samples: &[Sample]) -> Vec<&[u8]> {
    samples.iter().map(|sample| &sample.datagram[..]).collect()
}

#[test]
fn every_kind_shows_the_values_that_were_encoded() {
    if !program("tshark") {
        return;
    }
    let samples = samples::all();
    let pairs = samples.iter().flat_map(Sample::fields);
    let mut fields = Vec::from_iter(pairs.map(|(name, _)| format!("wiresum.{name}")));
    fields.push("wiresum.malformed".into());
    fields.sort();
    fields.dedup();
    let fields = Vec::from_iter(fields.iter().map(String::as_str));
    let rows = dissect_datagrams(&datagrams(&samples), OTHER_PORT, WHOLE, &fields);
    for (sample, row) in samples.iter().zip(rows) {
        for (name, expected) in sample.fields().chain([("malformed", "")]) {
            let column = fields.binary_search(&&*format!("wiresum.{name}")).unwrap();
            // Releases of Wireshark spell booleans differently.
            let found = row[column].replace("True", "1").replace("False", "0");
            assert_eq!(found, expected, "{name} of {}", sample.expected);
        }
    }
}

#[test]
fn cut_packets_are_malformed_just_when_the_switch_cannot_parse_them() {
    if !program("tshark") {
        return;
    }
    let samples = [samples::data(), samples::control()].concat();
    let whole = datagrams(&samples).into_iter();
    let cut =
        Vec::from_iter(whole.flat_map(|bytes| (1..bytes.len()).map(|length| &bytes[..length])));
    let rows = dissect_datagrams(&cut, USUAL_PORT, WHOLE, &["wiresum.malformed"]);
    for (datagram, row) in cut.iter().zip(rows) {
        assert_eq!(
            row[0].is_empty(),
            samples::parses(datagram),
            "{datagram:02x?}"
        );
    }
}

#[test]
fn damaged_packets_raise_no_lua_error() {
    if !program("tshark") {
        return;
    }
    let (samples, mut random) = (samples::all(), fastrand::Rng::with_seed(1));
    let damage = |sample: &Sample| {
        let mut bytes = sample.datagram.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice([0, 1, 0x19, 0xff, bytes[at] ^ 4]).unwrap();
        }
        bytes
    };
    let damaged = Vec::from_iter(samples.iter().cycle().take(3000).map(damage));
    let damaged = Vec::from_iter(damaged.iter().map(Vec::as_slice));
    let rows = dissect_datagrams(&damaged, USUAL_PORT, WHOLE, &["wiresum.malformed"]);
    let flagged = rows.iter().filter(|row| !row[0].is_empty()).count();
    assert!((300..2700).contains(&flagged), "{flagged}");
}

#[test]
fn a_short_snapshot_is_not_malformed_and_other_traffic_is_left_alone() {
    if !program("tshark") {
        return;
    }
    let samples = samples::data();
    let datagrams = [&samples[0].datagram[..], b"What is this?", b"W\x01"];
    let fields = ["wiresum.seq", "wiresum.cut_short", "wiresum.malformed"];
    let rows = dissect_datagrams(&datagrams, OTHER_PORT, 40, &fields);
    assert_eq!(rows, [["5000000000", "1", ""], [""; 3], [""; 3]]);
}

/// Runs a job of two ranks in namespaces of its own, and captures the switch's port.
fn capture_job(capture: &Path) {
    let network = Network::build(&Layout::new(2)).unwrap();
    let start = |command: &mut Command| network.switch().run(|| Logged::start(command)).unwrap();
    let switch_address = format!("{}:{OTHER_PORT}", network.switch().address());
    let mut dumpcap = Command::new("dumpcap");
    dumpcap.args([
        "-q",
        "-i",
        "br0",
        "-B",
        "64",
        "-f",
        &format!("udp port {OTHER_PORT}"),
        "-w",
    ]);
    let mut dumpcap = start(dumpcap.arg(capture));
    dumpcap.logs("File: ").unwrap();
    let mut switch = start(&mut background(&format!(
        "switch --open --listen {switch_address}"
    )));
    switch.logs("listening on").unwrap();
    let data = capture.with_file_name("data.libsvm");
    fs::write(&data, "1 1:1 2:0.5\n-1 1:-1 2:0.25\n".repeat(200)).unwrap();
    let ranks = [0, 1].map(|rank| {
        let mut command = background(&format!(
            "train --epochs 2 --switch {switch_address} --job seen --rank {rank} --world-size 2"
        ));
        command.arg(&data).stdout(Stdio::null());
        network
            .worker(rank)
            .run(|| Logged::start(&mut command))
            .unwrap()
    });
    for mut rank in ranks {
        assert!(rank.process.wait().success(), "{}", rank.log());
    }
    // The kernel hands packets over in blocks, so the last ones reach the file late.
    eventually("the answers to both leaves are captured", || {
        let file = fs::read(capture).unwrap();
        file.windows(3)
            .filter(|bytes| bytes == b"W\x01\x18")
            .count()
            >= 2
    });
    dumpcap.process.signal(Signal::TERM);
    dumpcap.process.wait();
}

/// Checks each sum whose contributions are there too, and counts those that are not all zeros.
/// A row is a seq, a kind and words, and the rows are sorted.
fn count_right_sums(rows: &[Vec<String>]) -> usize {
    let words = |row: &[String]| Vec::from_iter(row[2].split(',').flat_map(str::parse::<i32>));
    let mut count = 0;
    for packets in rows.chunk_by(|a, b| a[0] == b[0]) {
        if let [first, second, sum] = packets {
            let pairs = words(first).into_iter().zip(words(second));
            assert_eq!(
                Vec::from_iter(pairs.map(|(a, b)| a.wrapping_add(b))),
                words(sum)
            );
            count += usize::from(words(sum).iter().any(|&word| word != 0));
        }
    }
    count
}

#[test]
fn a_capture_of_a_real_job_holds_its_joins_and_sums_that_add_up() {
    if !(privileged() && program("tshark")) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let capture = folder.path().join("job.pcapng");
    capture_job(&capture);
    let select = |filter: &str, fields: &[&str]| {
        let mut rows = dissect(&capture, &["-Y", filter], fields);
        rows.sort();
        rows.dedup();
        rows
    };
    let strange = select(
        "!wiresum || wiresum.malformed",
        &["_ws.col.Info", "udp.payload"],
    );
    assert!(strange.is_empty(), "{strange:?}");
    let fields = [
        "wiresum.rank",
        "wiresum.world_size",
        "wiresum.name",
        "wiresum.engine",
    ];
    let expected = [
        ["0", "2", "", "udp"],
        ["0", "2", "seen", ""],
        ["1", "2", "", "udp"],
        ["1", "2", "seen", ""],
    ];
    assert_eq!(
        select(
            r#"wiresum.kind == "join" || wiresum.kind == "welcome""#,
            &fields
        ),
        expected
    );
    let fields = ["wiresum.seq", "wiresum.kind", "wiresum.word"];
    let rows = select("wiresum.kind <= 2 && count(wiresum.kind) == 1", &fields);
    assert!(count_right_sums(&rows) >= 3);
}
