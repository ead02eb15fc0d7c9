//! `--breakdown`, `--load` and what a result records, with delays that the programs know nothing of.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::net::{SocketAddr, UdpSocket};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::Value;
use wiresum_protocol::wire::data::{Header, Kind};

use crate::common::{Running, assert_fails, background, json, wiresum};
use crate::switch_harness::Switch;

/// Long beside what a busy machine adds.
const DELAY: Duration = Duration::from_millis(400);
const DELAY_US: f64 = DELAY.as_micros() as f64;
/// No other call has so many.
const BYTES: usize = 200;
const PARTS: [&str; 4] = ["host", "network", "switch", "straggler"];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn socket() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// Does `work` while the processes stand still, and keeps them so for the delay.
fn while_stopped(processes: &[&Running], work: impl FnOnce()) {
    for process in processes {
        process.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&process.0)), WaitOptions::UNTRACED).unwrap();
    }
    work();
    thread::sleep(DELAY);
    processes.iter().for_each(|it| it.signal(Signal::CONT));
}

/// Runs two ranks through a relay, and returns their result. For each timed call, from 0, the relay
/// collects both packets of `kind`, and gives `pass` the switch, the ranks and a way to send them on.
fn relayed(
    options: &str,
    kind: Kind,
    mut pass: impl FnMut(usize, &Running, [&Running; 2], &dyn Fn()),
) -> Value {
    let (switch, front) = (Switch::local("--cores 1"), socket());
    let mut ranks = [0, 1].map(|rank| {
        let mut rank = background(&format!(
            "bench allreduce --json --sizes {BYTES} --warm-up 0 --repeats 1 {options} --job j --world-size 2 --rank {rank} --switch {}",
            front.local_addr().unwrap()
        ));
        Running(rank.stdout(Stdio::piped()).spawn().unwrap())
    });
    let mut backs = BTreeMap::<SocketAddr, UdpSocket>::new();
    let (mut held, mut passed, mut buffer) = (BTreeMap::new(), BTreeSet::new(), vec![0; 1 << 16]);
    let mut has_ended = [false; 2];
    while has_ended.contains(&false) {
        let mut arrived = Vec::new();
        while let Ok((len, from)) = front.recv_from(&mut buffer) {
            backs.entry(from).or_insert_with(socket);
            arrived.push((from, true, buffer[..len].to_vec()));
        }
        for (&rank, back) in &backs {
            while let Ok(len) = back.recv(&mut buffer) {
                arrived.push((rank, false, buffer[..len].to_vec()));
            }
        }
        let send = |(rank, is_up, datagram): &(SocketAddr, bool, Vec<u8>)| {
            let _ = match is_up {
                true => backs[rank].send_to(datagram, &switch.address),
                false => front.send_to(datagram, rank),
            };
        };
        for packet in arrived {
            match Header::parse(&packet.2)
                .filter(|(it, rest)| rest.len() == BYTES && !passed.contains(&it.seq))
            {
                Some((header, _)) if header.kind == kind => {
                    held.insert(packet.0, packet);
                    if held.len() == 2 {
                        let both = std::mem::take(&mut held);
                        pass(passed.len(), &switch.process, ranks.each_ref(), &|| {
                            both.values().for_each(send)
                        });
                        passed.insert(header.seq);
                    }
                }
                // The answer to a repeat would overtake the sum that is held.
                Some((header, _)) if (kind, header.kind) == (Kind::Sum, Kind::SumAgain) => {}
                _ => send(&packet),
            }
        }
        thread::sleep(Duration::from_micros(50));
        has_ended = ranks
            .each_mut()
            .map(|it| it.0.try_wait().unwrap().is_some());
    }
    let mut report = String::new();
    (ranks[0].0.stdout.take().unwrap())
        .read_to_string(&mut report)
        .unwrap();
    serde_json::from_str::<Value>(&report).unwrap()["results"][0].take()
}

#[test]
fn a_stopped_process_or_a_slow_link_shows_in_its_own_part_alone() {
    for (delayed, kind) in [
        ("host", Kind::Sum),
        ("network", Kind::Sum),
        ("switch", Kind::Contribution),
    ] {
        let result = relayed(
            "--breakdown --iterations 4",
            kind,
            |_, switch, ranks, send| match delayed {
                "host" => while_stopped(&ranks, send),
                "switch" => while_stopped(&[switch], send),
                _ => {
                    thread::sleep(DELAY);
                    send();
                }
            },
        );
        for part in PARTS {
            let error = number(&result["breakdown_us"][part])
                - if part == delayed { DELAY_US } else { 0.0 };
            assert!(error.abs() < DELAY_US / 10.0, "{delayed}: {result}");
        }
    }
}

#[test]
fn an_open_loop_counts_a_stall_for_every_call_that_was_due_in_it() {
    let stalled = |options: &str| {
        relayed(
            &format!("--iterations 40 {options}"),
            Kind::Sum,
            |call, _, _, send| {
                thread::sleep(DELAY * u32::from(call == 5) * 5);
                send();
            },
        )
    };
    // The 35 calls from the stall on are due within 0.35 s of its start, and it lasts for 2 s.
    let (closed, open) = (stalled(""), stalled("--load 100"));
    assert!(
        number(&closed["p50_us"]) < DELAY_US && number(&closed["max_us"]) > 4.9 * DELAY_US,
        "{closed}"
    );
    assert!(number(&open["p50_us"]) > 4.1 * DELAY_US, "{open}");
    assert!(number(&closed["retransmits"]) > 0.0 && closed.get("calls_per_second").is_none());
    assert_eq!(open["calls_per_second"], 100);
    assert!(number(&open["achieved_calls_per_second"]) < 20.0, "{open}");
}

#[test]
fn calls_that_take_longer_than_their_interval_are_marked_as_overloaded() {
    let result = relayed("--load 100 --iterations 20", Kind::Sum, |_, _, _, send| {
        thread::sleep(DELAY / 4);
        send();
    });
    assert_eq!(result["overloaded"], true, "{result}");
}

#[test]
fn a_sweep_of_loads_keeps_to_each_and_its_parts_add_up() {
    let options =
        "-n 2 --sizes 32,64KiB --load 20,50 --breakdown --iterations 10 --repeats 1 --warm-up 0";
    let report = json(&mut wiresum(&format!("bench allreduce --json {options}")));
    let results = report["results"].as_array().unwrap();
    assert_eq!(results.len(), 4);
    for (result, (bytes, load)) in
        results
            .iter()
            .zip([(32, 20), (32, 50), (65536, 20), (65536, 50)])
    {
        assert_eq!(
            [&result["bytes"], &result["calls_per_second"]],
            [bytes, load]
        );
        assert!(
            number(&result["achieved_calls_per_second"]) <= f64::from(load),
            "{result}"
        );
        let sum: f64 = PARTS
            .iter()
            .map(|part| number(&result["breakdown_us"][part]))
            .sum();
        assert!(
            (sum / number(&result["mean_us"]) - 1.0).abs() < 0.01,
            "{result}"
        );
        let packets = (f64::from(bytes) / number(&result["payload_bytes"])).ceil();
        assert_eq!(number(&result["packets_per_call"]), packets);
        assert_eq!(
            result["timestamps"],
            if bytes == 32 { "socket" } else { "software" }
        );
    }
}

#[test]
fn a_run_records_both_ends_nics_and_the_switchs_host() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for (options, nic, speed, mode) in [
        ("--engine xdp", "veth", Some(10_000), "native"),
        ("--engine dpdk --transport dpdk", "net_memif", None, "memif"),
    ] {
        let command = format!("bench allreduce --json -n 2 --sizes 32 --iterations 3 {options}");
        let machine = &json(&mut wiresum(&command))["machine"];
        for end in ["", "switch_"] {
            let fact = |name: &str| &machine[format!("{end}{name}")];
            assert_eq!([fact("nic"), fact("driver")], [nic; 2], "{machine}");
            assert_eq!(fact("link_mbit_per_s").as_u64(), speed, "{machine}");
            assert_eq!(
                fact("kernel"),
                rustix::system::uname().release().to_str().unwrap()
            );
            assert!(fact("cpu").is_string());
        }
        assert_eq!(machine["switch_mode"], mode);
    }
}

#[test]
fn a_study_that_cannot_be_run_is_refused() {
    let many = Vec::from_iter((1..=100).map(|load| load.to_string())).join(",");
    for (options, message) in [
        ("--load 0", "not a whole number of calls a second"),
        ("--load 5,5 --hdr-log /dev/null", "only once"),
        ("--breakdown --threads 2", "leave --threads out"),
        ("--load 100 --baseline echo", "back to back"),
        (&format!("--load {many}"), "up to 256 pairs"),
    ] {
        assert_fails(
            &mut wiresum(&format!("bench allreduce -n 2 {options}")),
            2,
            message,
        );
    }
}
