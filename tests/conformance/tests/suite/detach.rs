//! A switch that stops under load must not take the kernel with it.
//! `ebpf/bpf/dispatcher.h` has the race.

use std::net::{SocketAddrV4, UdpSocket};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use wiresum_conformance::{PAYLOAD, shell};
use wiresum_dataplane::{allowed_cpus, pin_to_cpu};
use wiresum_ebpf::{SwitchProgram, XskRedirect};
use wiresum_lab::{Layout, Network};
use wiresum_netio::Interface;
use wiresum_protocol::switch::{Dataplane, Event};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobKey, Rank, Seq};

const STOPS: u64 = 150;

#[test]
#[ignore = "run by tests/guest/suite"]
fn a_switch_with_gro_can_stop_amid_traffic_on_veth_in_the_guest() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let network = Network::build(&Layout::new(1)).unwrap();
    let (host, cpus) = (network.switch(), allowed_cpus().unwrap());
    shell(host, "ethtool -K port0 gro on");
    let address = SocketAddrV4::new(host.address(), 9471);
    let probe = Header::new(Kind::Probe, JobKey::default(), Rank(0), Seq(0), 0);
    let (probe, done, sent) = (
        probe.with_payload(&[0; PAYLOAD]),
        AtomicBool::new(false),
        AtomicU64::new(0),
    );
    let flood = || {
        pin_to_cpu(cpus[0]).unwrap();
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        while !done.load(Ordering::Relaxed) {
            let _ = socket.send_to(&probe, address);
            sent.fetch_add(1, Ordering::Relaxed);
        }
    };
    let detach_often = || {
        pin_to_cpu(cpus[cpus.len() - 1]).unwrap();
        let (addresses, port) = ([*address.ip()], address.port());
        let index = Interface::by_name("port0").unwrap().index;
        let redirect = XskRedirect::load(&addresses, port)?;
        let mut switch = SwitchProgram::load(&addresses, port)?;
        for stop in 0..STOPS {
            let _attached = match stop % 2 {
                0 => redirect.attach("port0", index)?,
                _ => switch.attach("port0", index)?,
            };
            let before = sent.load(Ordering::Relaxed);
            while sent.load(Ordering::Relaxed) < before + 3 {
                thread::sleep(Duration::from_micros(100));
            }
        }
        Ok::<_, wiresum_ebpf::Error>(switch.counters())
    };
    let counters = thread::scope(|scope| {
        scope.spawn(|| network.worker(0).run(flood).unwrap());
        let counters = host.run(detach_often);
        done.store(true, Ordering::Relaxed);
        counters
    });
    assert!(counters.unwrap().unwrap()[Event::Echoed] >= STOPS / 2);
}
