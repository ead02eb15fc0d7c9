//! A captured RoCEv2 job, under two decoders that are not ours.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use wiresum_lab::{Layout, Network};
use wiresum_protocol::wire::{MAGIC, VERSION};
use wiresum_testkit::{privileged, program, require};

use super::dissector::dissect;
use super::tools::{Logged, printed, repository, tool};
use crate::common::{background, eventually};

const PYTHON: &str = "/usr/bin/python3";
/// How the answer to a leave starts.
const NO_SUCH_JOB: [u8; 3] = [MAGIC, VERSION, 0x18];

/// Runs two ranks through `engine`, and captures all that crosses the switch's one link.
fn capture_job(engine: &str, capture: &Path) {
    let mut layout = Layout::new(2);
    layout.single_nic = true;
    let network = Network::build(&layout).unwrap();
    let mut dumpcap = Command::new("dumpcap");
    dumpcap.args("-q -i uplink -B 64 -f ip -w".split(' '));
    let dumpcap = network.at_bridge(|| Logged::start(dumpcap.arg(capture)));
    let mut dumpcap = dumpcap.unwrap();
    dumpcap.logs("File: ").unwrap();

    let address = format!("{}:9471", network.switch().address());
    let line = format!("switch --open --engine {engine} --protocol roce --listen {address}");
    let switch = network
        .switch()
        .run(|| Logged::start(&mut background(&line)));
    let mut switch = switch.unwrap();
    switch.logs("listening on").unwrap();
    let ranks = [0, 1].map(|rank| {
        let mut command = background(&format!(
            "bench allreduce --sizes 32,4KiB --iterations 10 --warm-up 0 --protocol roce \
             --transport afxdp --switch {address} --job odd --rank {rank} --world-size 2"
        ));
        command.stdout(Stdio::null());
        network.worker(rank).run(|| Logged::start(&mut command))
    });
    for rank in ranks {
        let mut rank = rank.unwrap();
        assert!(rank.process.wait().success(), "{}", rank.log());
    }
    eventually("the answers to both leaves are captured", || {
        let file = fs::read(capture).unwrap();
        file.windows(3).filter(|&it| it == NO_SUCH_JOB).count() >= 2
    });
    dumpcap.process.signal(Signal::TERM);
    dumpcap.process.wait();
}

#[test]
#[ignore = "slow: run by make test-all"]
fn tshark_and_scapy_accept_every_frame_of_a_roce_job() {
    let scapy = || tool(PYTHON, "-c").arg("import scapy").ok().is_ok();
    if !(privileged() && program("tshark") && require(scapy(), "the package python3-scapy")) {
        return;
    }
    for engine in ["afxdp", "dpdk"] {
        let folder = tempfile::tempdir().unwrap();
        let capture = folder.path().join("job.pcapng");
        capture_job(engine, &capture);
        let select = |filter: &str, fields: &[&str]| {
            // By port, as tshark does by default.
            let by_port = "-oudp.try_heuristic_first:FALSE";
            let options = [by_port, "-oip.check_checksum:TRUE", "-Y", filter];
            dissect(&capture, &options, fields)
        };
        let is_wrong = "_ws.malformed || _ws.expert.severity >= warning || icmp \
                        || !(infiniband || wiresum.kind >= 0x10 || wiresum.version == 1)";
        assert_eq!(select(is_wrong, &["frame.protocols"]), [[""; 1]; 0]);

        let fields = ["ip.src", "infiniband.bth.destqp", "infiniband.bth.psn"];
        let packets = select("infiniband.bth.opcode == 0x24", &fields);
        let mut connections = HashMap::new();
        for packet in &packets {
            let next: &mut u32 = connections.entry(&packet[..2]).or_default();
            assert_eq!(packet[2], next.to_string(), "{engine}: {packet:?}");
            *next += 1;
        }
        assert_eq!(connections.len(), 4);
        assert!(connections.values().all(|&count| count >= 60));

        let script = repository().join("tests/e2e/packaging/roce_frames.py");
        let checked = printed(tool(PYTHON, "").arg(script).arg(&capture));
        assert_eq!(checked, packets.len().to_string());
    }
}
