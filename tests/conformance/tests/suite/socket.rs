//! What the kernel loses at the switch's socket shows in its status, and so does why a job's
//! packets are small.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::time::Duration;

use wiresum_collective::Transport;
use wiresum_conformance::guest::eventually;
use wiresum_conformance::{PAYLOAD, Testbed, check_sum, shell};
use wiresum_dataplane::status::Reader;
use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_lab::{Layout, Network};
use wiresum_protocol::switch::Event;
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::wire::payload_for_mtu;
use wiresum_protocol::{JobKey, Rank, Seq};

const LIMIT: Duration = Duration::from_secs(20);

fn status_text(switch: SocketAddrV4) -> String {
    let mut reader = Reader::new(&switch.to_string(), None, LIMIT).unwrap();
    reader.report().unwrap().to_string()
}

#[test]
fn a_flood_at_a_stopped_switch_shows_in_its_status() {
    // More than twice what the largest buffer holds.
    const SENT: u64 = 5000;
    let config = Config::new(Engine::Udp, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
    let switch = Switch::open(&config).unwrap();
    let (address, sender) = (switch.local_addr(), UdpSocket::bind("127.0.0.1:0").unwrap());
    (0..SENT).for_each(|_| _ = sender.send_to(&[0; 8000], address).unwrap());
    let (switch, mut text) = (switch.spawn().unwrap(), String::new());
    eventually("the status shows the overflow", || {
        text = status_text(address);
        text.contains("socket_full")
    });
    let counters = switch.stop().unwrap();
    let (full, read) = (
        counters[Event::SocketFull],
        counters[Event::DroppedMalformed],
    );
    assert!(text.contains(&format!("socket_full {full}")), "{text}");
    assert_eq!((full + read, counters.dropped()), (SENT, SENT));
}

#[test]
fn replies_that_the_interfaces_queue_drops_are_counted() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let network = Network::back_to_back(1).unwrap();
    shell(network.switch(), "tc qdisc add dev eth0 root pfifo limit 0");
    let address = SocketAddrV4::new(network.switch().address(), 9471);
    let probe = Header::new(Kind::Probe, JobKey::default(), Rank(0), Seq(0), 0);
    let sender = network.worker(0).run(|| UdpSocket::bind("0.0.0.0:0"));
    let sender = sender.unwrap().unwrap();
    let counters = network.switch().run(|| {
        let switch = Switch::open(&Config::new(Engine::Udp, address)).unwrap();
        (0..10).for_each(|_| _ = sender.send_to(&probe.seal(&[]), address).unwrap());
        let switch = switch.spawn().unwrap();
        eventually("all are echoed", || {
            switch.handle().status().counters[Event::Echoed] == 10
        });
        switch.stop().unwrap()
    });
    assert_eq!(counters.unwrap()[Event::TxRingFull], 10);
}

#[test]
fn the_copies_that_the_dpdk_engine_discards_are_no_overflow() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut testbed = Testbed::on_veth(&Layout::new(2), Engine::Dpdk, Transport::Udp);
    testbed.run(|group| check_sum(group, 36_000, 0).unwrap());
    assert_eq!(testbed.stop_switch()[Event::SocketFull], 0);
}

#[test]
fn the_status_says_why_a_jobs_packets_are_small() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(2);
    layout.mtu = 9000;
    let testbed = Testbed::on_veth(&layout, Engine::Udp, Transport::Udp);
    let assert_says = |job: &str, expected: &str| {
        let _groups =
            testbed.on_workers(|rank| testbed.join(&testbed.config(job, rank, 2)).unwrap());
        let text = testbed.on_worker(0, || status_text(testbed.address()));
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("{job} has")));
        assert_eq!(line.unwrap_or_default(), expected, "{text}");
    };
    assert_says("a", "");
    let port = "ip link set port1 mtu 3000";
    let narrowed = testbed.network().at_bridge(|| {
        let line = format!("PATH=$PATH:/usr/sbin:/sbin; {port}; ip link set br0 mtu 9000");
        std::process::Command::new("sh")
            .args(["-ec", &line])
            .status()
    });
    assert!(narrowed.unwrap().unwrap().success());
    let fits = payload_for_mtu(3000);
    assert_says(
        "b",
        &format!(
            "b has packets of {fits} bytes, as rank 1's probes above {fits} bytes were lost on the \
             path, though its interface has MTU 9000"
        ),
    );
    shell(testbed.network().worker(1), "ip link set eth0 mtu 1500");
    assert_says(
        "c",
        &format!("c has packets of {PAYLOAD} bytes, as rank 1's interface has MTU 1500"),
    );
}
