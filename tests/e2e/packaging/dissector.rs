//! The Wireshark dissector under tshark, on packets from the real encoder and from a real job.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use wiresum_lab::{Layout, Network};
use wiresum_protocol::wire::checksum;
use wiresum_testkit::{privileged, program};

use super::samples::{self, Sample};
use super::tools::{Logged, printed, repository, tool};
use crate::common::{background, eventually};

/// The dissector knows the usual port. On any other, only its heuristic finds the packets.
const USUAL_PORT: u16 = 9471;
const OTHER_PORT: u16 = 19_471;
const WHOLE: usize = 65_535;
const FLAWS: [&str; 2] = ["wiresum.malformed", "wiresum.damaged"];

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
    fields.extend(FLAWS.map(String::from));
    fields.sort();
    fields.dedup();
    let fields = Vec::from_iter(fields.iter().map(String::as_str));
    let rows = dissect_datagrams(&datagrams(&samples), OTHER_PORT, WHOLE, &fields);
    for (sample, row) in samples.iter().zip(rows) {
        for (name, expected) in sample.fields().chain([("malformed", ""), ("damaged", "")]) {
            let column = fields.binary_search(&&*format!("wiresum.{name}")).unwrap();
            // Releases of Wireshark spell booleans differently.
            let found = row[column].replace("True", "1").replace("False", "0");
            assert_eq!(found, expected, "{name} of {}", sample.expected);
        }
    }
}

/// With a right checksum, if it can have one.
fn resealed(datagram: &[u8]) -> Vec<u8> {
    let mut datagram = datagram.to_vec();
    if checksum::is_framed(&datagram) {
        checksum::seal(&mut datagram);
    }
    datagram
}

/// Whether each is marked as malformed, and as damaged.
fn flaws(datagrams: &[Vec<u8>]) -> Vec<[bool; 2]> {
    let datagrams = Vec::from_iter(datagrams.iter().map(Vec::as_slice));
    let rows = dissect_datagrams(&datagrams, USUAL_PORT, WHOLE, &FLAWS);
    Vec::from_iter(rows.iter().map(|row| [0, 1].map(|at| !row[at].is_empty())))
}

fn assert_malformed_just_when_unparsed(datagrams: &[Vec<u8>]) {
    for (datagram, flaws) in datagrams.iter().zip(flaws(datagrams)) {
        assert_eq!(
            flaws,
            [!samples::parses(datagram), false],
            "{datagram:02x?}"
        );
    }
}

#[test]
fn cut_packets_are_malformed_just_when_the_switch_cannot_parse_them() {
    if !program("tshark") {
        return;
    }
    let samples = [samples::data(), samples::control(), samples::versions()].concat();
    let whole = datagrams(&samples).into_iter();
    let cut = whole.flat_map(|bytes| (1..bytes.len()).map(|length| resealed(&bytes[..length])));
    assert_malformed_just_when_unparsed(&Vec::from_iter(cut));
}

#[test]
fn flags_reductions_and_channels_are_malformed_just_when_the_switch_cannot_parse_them() {
    if !program("tshark") {
        return;
    }
    let contribution = &samples::data()[0].datagram;
    let with = |at: usize, byte| {
        resealed(&[&contribution[..at], &[byte], &contribution[at + 1..]].concat())
    };
    let changed = (3..8).flat_map(|at| (0..=u8::MAX).map(move |byte| with(at, byte)));
    assert_malformed_just_when_unparsed(&Vec::from_iter(changed));
}

#[test]
fn a_flipped_bit_is_marked_as_damage_just_when_the_switch_finds_it() {
    if !program("tshark") {
        return;
    }
    let mut flipped = Vec::new();
    for Sample { datagram, .. } in [samples::data(), samples::control()].concat() {
        // The first two bytes say whose checksum applies.
        for at in 2..datagram.len() {
            let mut datagram = datagram.clone();
            datagram[at] ^= 1 << (at % 8);
            flipped.push(datagram);
        }
    }
    for (datagram, [_, damaged]) in flipped.iter().zip(flaws(&flipped)) {
        assert_eq!(damaged, checksum::is_damaged(datagram), "{datagram:02x?}");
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
        if random.bool() {
            resealed(&bytes)
        } else {
            bytes
        }
    };
    let damaged = Vec::from_iter(samples.iter().cycle().take(3000).map(damage));
    let flagged = flaws(&damaged)
        .iter()
        .filter(|[malformed, _]| *malformed)
        .count();
    assert!((300..2700).contains(&flagged), "{flagged}");
}

#[test]
fn a_short_snapshot_is_not_malformed_and_other_traffic_is_left_alone() {
    if !program("tshark") {
        return;
    }
    let samples = samples::data();
    let datagrams = [&samples[0].datagram[..], b"What is this?", b"W\x01"];
    let fields = ["wiresum.seq", "wiresum.cut_short", FLAWS[0], FLAWS[1]];
    let rows = dissect_datagrams(&datagrams, OTHER_PORT, 40, &fields);
    assert_eq!(rows, [["5000000000", "1", "", ""], [""; 4], [""; 4]]);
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
            .filter(|bytes| bytes == b"W\x02\x18")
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
        "!wiresum || wiresum.malformed || wiresum.damaged",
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
        ["0", "2", "seen", ""],
        ["0", "2", "seen", "udp"],
        ["1", "2", "seen", ""],
        ["1", "2", "seen", "udp"],
    ];
    assert_eq!(
        select(
            r#"wiresum.kind == "join" || wiresum.kind == "welcome""#,
            &fields
        ),
        expected
    );
    let fields = ["wiresum.seq", "wiresum.kind", "wiresum.word"];
    let of_words = r#"wiresum.op == "sum" && wiresum.type == "i32""#;
    let rows = select(
        &format!("wiresum.kind <= 2 && count(wiresum.kind) == 1 && {of_words}"),
        &fields,
    );
    assert!(count_right_sums(&rows) >= 3);
}
