//! Known delays, on every engine. The end-to-end tests stop whole processes, the `udp` engine's too.

use std::collections::BTreeSet;
use std::thread;
use std::time::Instant;

use wiresum_collective::{Protocol, Transport};
use wiresum_conformance::Testbed;
use wiresum_dataplane::{Engine, Switch};
use wiresum_lab::{Layout, Middlebox};
use wiresum_netio::{FramePorts, Interface, XskPorts, XskSet};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::wire::frame::HEADERS_LEN;
use wiresum_protocol::{Rank, Seq};

use super::*;
use crate::measure::nanoseconds_since;

/// Long beside what a busy machine adds.
const DELAY: Duration = Duration::from_millis(400);
const CALLS: u64 = 3;
/// No other call has so many.
const WORDS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Delayed {
    Host,
    Network,
    Switch,
    Straggler,
}

fn breakdown(testbed: &Testbed, delayed: Delayed) -> Breakdown {
    let mut all = testbed.on_workers(|rank| {
        let worker = &mut Worker::join(&testbed.config(&format!("{delayed:?}"), rank, 2)).unwrap();
        let mut stopwatch = Stopwatch::new(worker.time_in_switch().unwrap());
        worker.time_waits(true);
        worker.barrier().unwrap();
        worker.take_wait();
        let first = worker.sent().calls + 1;
        let times = Vec::from_iter((0..CALLS).map(|_| {
            thread::sleep(DELAY * u32::from(delayed == Delayed::Straggler && rank == 1));
            let start = Instant::now();
            thread::sleep(DELAY * u32::from(delayed == Delayed::Host));
            worker.sum(&mut [1; WORDS], false).unwrap();
            let took = nanoseconds_since(start);
            stopwatch.note_call(worker);
            took
        }));
        stopwatch
            .finish_batch(worker, first..first + CALLS, &times)
            .unwrap();
        stopwatch.finish(worker).unwrap()
    });
    all.remove(0)
}

fn testbed(engine: Engine, transport: Transport) -> Testbed {
    let mut layout = Layout::new(2);
    layout.single_nic = true;
    Testbed::on_veth(&layout, engine, transport)
}

fn of_timed_call(frame: &[u8], kind: Kind) -> Option<Header> {
    let (header, payload) = Header::parse(&frame[HEADERS_LEN..])?;
    ((header.kind, payload.len()) == (kind, 4 * WORDS)).then_some(header)
}

/// Holds each sum up, and all that comes behind it.
fn delay_line(testbed: &Testbed) -> Middlebox {
    let mut latest = None;
    let inspect = move |frame: &mut [u8]| {
        if let Some(header) = of_timed_call(frame, Kind::Sum)
            && latest.replace(header.seq) != Some(header.seq)
        {
            thread::sleep(DELAY);
        }
        true
    };
    Middlebox::install(testbed.network(), inspect).unwrap()
}

#[track_caller]
fn assert_shows(testbed: &Testbed, delayed: Delayed) -> Breakdown {
    let found = breakdown(testbed, delayed);
    assert_eq!(found.calls, CALLS, "{testbed}");
    let parts = [
        (found.sums.host, delayed == Delayed::Host),
        (found.sums.network, delayed == Delayed::Network),
        (found.sums.switch, delayed == Delayed::Switch),
        (found.sums.straggler, delayed == Delayed::Straggler),
    ];
    for (sum, is_delayed) in parts {
        let error = Duration::from_nanos(sum / CALLS).abs_diff(DELAY * u32::from(is_delayed));
        assert!(error < DELAY / 10, "{testbed}, {delayed:?}: {found:?}");
    }
    found
}

#[test]
fn a_delay_shows_in_its_own_part_alone_on_every_engine_and_transport() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for (engine, transport, timestamps) in [
        (Engine::Udp, Transport::Dpdk, "software"),
        (Engine::Xdp, Transport::Udp, "socket"),
        (Engine::AfXdp, Transport::AfXdp, "software"),
        (Engine::Dpdk, Transport::Udp, "socket"),
    ] {
        let testbed = testbed(engine, transport);
        assert_shows(&testbed, Delayed::Host);
        assert_shows(&testbed, Delayed::Straggler);
        let _line = delay_line(&testbed);
        let found = assert_shows(&testbed, Delayed::Network);
        assert!(
            found.sums.switch > 0 && found.switch_clock_ns > Some(0),
            "{testbed}: {found:?}"
        );
        assert_eq!(found.timestamps, timestamps, "{testbed}");
    }
}

/// Real ports, whose reader stalls at the last packet of each sum.
struct SlowPorts(XskPorts, BTreeSet<(Seq, Rank)>);

impl FramePorts for SlowPorts {
    type Sender = <XskPorts as FramePorts>::Sender;

    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Self::Sender)) -> usize {
        self.0.receive(|port, frame, sender| {
            if let Some(Header { seq, rank, .. }) = of_timed_call(frame, Kind::Contribution)
                && self.1.insert((seq, rank))
                && self.1.contains(&(seq, Rank(1 - rank.0)))
            {
                thread::sleep(DELAY);
            }
            visit(port, frame, sender);
        })
    }

    fn sender(&mut self) -> &mut Self::Sender {
        self.0.sender()
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        self.0.sleep(limit, expecting);
    }
}

#[test]
fn a_delay_in_the_frame_loop_of_the_afxdp_and_dpdk_engines_is_the_switchs() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut testbed = testbed(Engine::Udp, Transport::Udp);
    testbed.stop_switch();
    let (address, host) = (testbed.address(), testbed.network().switch());
    let start = || {
        let nic = Interface::by_address(*address.ip()).unwrap();
        let mut set = XskSet::open(&[nic], &[*address.ip()], address.port(), 1).unwrap();
        let ports = SlowPorts(set.shares.remove(0), BTreeSet::new());
        (
            Switch::on_ports(address, vec![(ports, None)])
                .unwrap()
                .spawn()
                .unwrap(),
            set,
        )
    };
    let _switch = host.run(start).unwrap();
    assert_shows(&testbed, Delayed::Switch);
}

#[test]
fn without_the_switchs_times_the_workers_still_find_the_host_and_the_straggler() {
    for delayed in [Delayed::Host, Delayed::Straggler] {
        let found = assert_shows(&Testbed::loopback_with(Protocol::SwitchMl, 2, 0.0), delayed);
        assert_eq!((found.sums.switch, found.switch_clock_ns), (0, None));
    }
}

#[test]
fn the_parts_add_up_also_where_they_overlap() {
    let parts = |total, waited, straggler_ns, switch_ns| {
        let it = Parts::of(
            total,
            waited,
            SwitchTime {
                straggler_ns,
                switch_ns,
            },
        );
        [it.host, it.network, it.switch, it.straggler]
    };
    assert_eq!(parts(100, 70, 20, 5), [30, 45, 5, 20]);
    assert_eq!(parts(100, 70, 20, 500), [30, 0, 50, 20]);
    assert_eq!(parts(100, 170, 200, 5), [0, 0, 0, 100]);
}
