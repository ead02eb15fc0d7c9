//! `wiresum bench allreduce` on its own: fields, checks, and links that bind every transport.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use wiresum_dataplane::{Config, Engine, RunningSwitch, Switch};
use wiresum_testkit::privileged;

use crate::common::{Running, assert_fails, background, json, stderr, wiresum};

fn results(options: &str) -> Vec<Value> {
    let report = json(&mut wiresum(&format!("bench allreduce --json {options}")));
    report["results"].as_array().unwrap().clone()
}

fn number(result: &Value, field: &str) -> f64 {
    result[field].as_f64().unwrap()
}

#[test]
fn a_sweep_gives_a_full_result_for_each_size_and_number_of_workers() {
    let cores = wiresum_dataplane::allowed_cpus().unwrap().len();
    let results = results("--sweep-workers 1,3 --sizes 4,2KiB --type f32 --iterations 50 --name a");
    assert_eq!(results.len(), 4);
    for (result, (workers, bytes)) in results.iter().zip([(1, 4), (1, 2048), (3, 4), (3, 2048)]) {
        let expected = json!({
            "system": "wiresum", "name": "a", "engine": "udp", "transport": "udp",
            "protocol": "native", "type": "f32", "bytes": bytes, "workers": workers,
            "oversubscribed": workers > cores, "iterations": 50,
        });
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(&result[field], value, "{field}");
        }
        let median = number(result, "p50_us");
        assert!(median > 0.0 && median <= number(result, "p99_us"));
        assert!(number(result, "mean_us") >= median * 0.49);
        let bits = number(result, "gbit_per_s") * median * 1e3;
        assert!((bits / 8.0 - f64::from(bytes)).abs() < 1e-6);
    }
}

#[test]
fn the_files_hold_what_the_json_does() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), [7; 32]).unwrap();
    let mut command = wiresum(
        "bench allreduce -n 2 --sizes 4..8,1KiB --iterations 1000 --repeats 4 --warm-up 0 \
         --name =a --key-file secret --loss 0.001 --csv csv --hdr-log log --json",
    );
    let report = json(command.current_dir(&folder));
    assert_eq!(report["format_version"], 1);
    assert_eq!(report["machine"]["loss"], 0.001);
    for field in "cpu cores kernel os wiresum_version date mtu".split(' ') {
        assert!(!report["machine"][field].is_null(), "{field}");
    }
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let (csv, log) = (read("csv"), read("log"));
    assert!(!format!("{report}{csv}{log}").contains("secret"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);

    let lines = Vec::from_iter(csv.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(lines.len(), 4);
    for (index, bytes) in [4, 8, 1024].into_iter().enumerate() {
        let (result, cells) = (&report["results"][index], &lines[index + 1]);
        let cell = |name| cells[lines[0].iter().position(|&it| it == name).unwrap()];
        for field in ["bytes", "oversubscribed", "p999_us", "p50_max_us"] {
            assert_eq!(cell(field), result[field].to_string());
        }
        assert_eq!([cell("format_version"), cell("name")], ["1", "'=a"]);
        assert!(cell("p9999_us").is_empty() && result.get("p9999_us").is_none());
        let rising = "min_us p50_min_us p50_us p90_us p99_us p999_us max_us".split(' ');
        assert!(rising.map(|field| number(result, field)).is_sorted());
        assert_eq!(result["repeat_p50_us"].as_array().unwrap().len(), 4);
        let tag = format!("\nTag=wiresum_i32_{bytes}B_2w,");
        assert_eq!(log.matches(&tag).count(), 4);
    }
}

#[test]
fn the_switch_completes_a_sum_for_every_call() {
    let run = wiresum("bench allreduce -n 2 --sizes 32 --iterations 20000")
        .assert()
        .success();
    let log = stderr(&run);
    assert_eq!(log.lines().count(), 1, "{log}");
    let completed = log
        .split("completed ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    assert!(completed.parse::<u64>().unwrap() > 20_000, "{log}");
}

#[test]
fn a_closed_output_is_no_failure() {
    let mut command = background("bench allreduce -n 2 --sizes 32 --iterations 3");
    let mut bench = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    drop(bench.0.stdout.take());
    assert!(bench.wait().success());
}

#[test]
fn wrong_options_are_refused_with_the_reason() {
    for (options, message) in [
        ("", "needs a switch"),
        (
            "--engine xdp",
            "--engine applies to a switch that -n starts",
        ),
        (
            "--switch 127.0.0.1:1 --loss 0.1",
            "--loss applies to a switch that -n starts",
        ),
        ("-n 2 --sizes 30", "multiple of 4"),
        ("-n 2 --sizes 2GiB", "up to 1 GiB"),
        ("-n 2 --type u8", "use i32, f16, bf16, f32 or f64"),
        ("-n 2 --type bf16 --baseline mpi", "mpi takes no bf16"),
        ("-n 2 --sizes 12..64", "two powers of two"),
        ("-n 2 --repeats 0", "1 to 100 repeats"),
        ("-n 2 --warm-up 1h", "not a time from 0 to 60 s"),
        ("-n 2 --csv /nonexistent/a", "cannot write the CSV"),
        ("-n 2 --hdr-log /", "cannot write the histogram log"),
        ("-n 2 --csv /dev/null --hdr-log /dev/null", "of its own"),
        ("-n 2 --iterations 0", "1 to 10000000 iterations"),
        ("--sweep-workers 2,65", "1 to 64 workers"),
        ("-n 2 --baseline nccl", "possible values: mpi"),
        ("-n 2 --mpi-args -v", "--baseline"),
        ("-n 2 --baseline mpi --mpi-args '", "not closed"),
        (
            "--switch 127.0.0.1:1 --job j --rank 0 --world-size 2 --baseline mpi",
            "needs -n",
        ),
    ] {
        assert_fails(
            &mut wiresum(&format!("bench allreduce {options}")),
            2,
            message,
        );
    }
}

#[test]
fn total_loss_on_loopback_fails_all_ranks_and_their_common_reason_is_given_once() {
    let mut command = wiresum("bench allreduce -n 3 --loss 0.999999 --timeout 0.2");
    let said = stderr(&command.assert().code(1).stdout(""));
    assert_eq!(said.matches("127.0.0.1:").count(), 1, "{said}");
    assert!(
        said.contains("ranks 0-2 of 3 exited with status 1"),
        "{said}"
    );
}

const PATHS: [&str; 4] = [
    "--engine udp --transport udp",
    "--engine udp --transport afxdp",
    "--engine xdp --transport udp",
    "--engine xdp --transport afxdp",
];

#[test]
#[ignore = "slow: run by make test-all"]
fn no_engine_or_transport_gets_round_a_rate_limit() {
    if !privileged() {
        return;
    }
    for path in PATHS {
        for limit in ["--rate 50mbit", "--switch-rate 100mbit"] {
            let options = format!("-n 2 {path} {limit} --sizes 256KiB --iterations 3");
            let rate = number(&results(&options)[0], "gbit_per_s");
            assert!(rate < 0.05, "{options}: {rate} Gbit/s");
        }
    }
}

/// The switch answers each packet of a lone rank, so those go unanswered that are lost either way.
#[test]
#[ignore = "slow: run by make test-all"]
fn no_engine_or_transport_gets_round_loss() {
    if !privileged() {
        return;
    }
    let rank =
        r#""$0" bench allreduce --sizes 32 --iterations 300 >&2 && grep eth0: /proc/net/dev"#;
    for path in PATHS {
        // The rate puts even the udp engine into namespaces, where links count their packets.
        let mut command = wiresum(&format!(
            "run -n 1 {path} --loss 0.2 --rate 10gbit -- sh -c"
        ));
        let run = command
            .args([rank, env!("CARGO_BIN_EXE_wiresum")])
            .assert()
            .success();
        let counters = crate::common::stdout(&run);
        let counter = |column| {
            counters
                .split_whitespace()
                .nth(column)
                .unwrap()
                .parse::<f64>()
        };
        let (received, sent) = (counter(2).unwrap(), counter(10).unwrap());
        let answered = received / sent;
        assert!(
            (answered - 0.8 * 0.8).abs() < 0.12,
            "{path}: {received} of {sent}"
        );
    }
}

/// Sets its flag when dropped, so that a failed assertion also ends the threads that watch it.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn local_switch() -> RunningSwitch {
    let config = Config::new(Engine::Udp, "127.0.0.1:0".parse().unwrap());
    Switch::open(&config).unwrap().spawn().unwrap()
}

#[test]
fn on_a_running_switch_only_rank_0_prints() {
    let running = local_switch();
    let switch = running.local_addr();
    let rank = |rank| {
        format!("--switch {switch} --job j --world-size 2 --rank {rank} --sizes 32 --iterations 9")
    };
    thread::scope(|scope| {
        let mut other = wiresum(&format!("bench allreduce --json {}", rank(1)));
        scope.spawn(move || other.assert().success().stdout(""));
        let result = &results(&rank(0))[0];
        assert_eq!(
            (&result["workers"], &result["iterations"]),
            (&json!(2), &json!(9))
        );
        assert_eq!(
            (&result["engine"], &result["type"]),
            (&json!("udp"), &json!("i32"))
        );
    });
    running.stop().unwrap();
}

/// Relays one rank's packets, and flips a bit in the answers that carry about 1,000 bytes.
fn corrupt(relay: &UdpSocket, switch: SocketAddr, stop: &AtomicBool) {
    relay
        .set_read_timeout(Some(Duration::from_millis(50)))
        .unwrap();
    let (mut packet, mut rank) = ([0; 65536], switch);
    while !stop.load(Ordering::Relaxed) {
        let Ok((length, from)) = relay.recv_from(&mut packet) else {
            continue;
        };
        if from != switch {
            rank = from;
        } else if (1000..1100).contains(&length) {
            packet[length - 100] ^= 1;
            wiresum_protocol::wire::checksum::seal(&mut packet[..length]);
        }
        let to = if from == switch { rank } else { switch };
        relay.send_to(&packet[..length], to).unwrap();
    }
}

#[test]
fn a_wrong_sum_fails_the_run() {
    let (switch, stop) = (local_switch(), &AtomicBool::new(false));
    let relay = UdpSocket::bind("127.0.0.1:0").unwrap();
    let rank = format!(
        "--switch {} --job j --rank 0 --world-size 1",
        relay.local_addr().unwrap()
    );
    thread::scope(|scope| {
        let _stop = Stop(stop);
        scope.spawn(|| corrupt(&relay, switch.local_addr().into(), stop));
        let mut command = wiresum(&format!("bench allreduce {rank} --sizes 1000 --json"));
        assert_fails(&mut command, 1, "wrong sum: element");
    });
    switch.stop().unwrap();
}
