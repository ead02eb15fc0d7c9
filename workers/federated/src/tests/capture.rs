//! What the switch sees of one client.

use std::collections::{BTreeMap, HashMap};
use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_trainer::Family;

use super::harness::*;
use crate::LocalWork;
use crate::config::ClientId;
use crate::learning::METRICS_LEN;

/// So that both pieces of the vector end without padding.
const WORDS: usize = 16_384;

fn bind() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket
        .set_read_timeout(Some(Duration::from_millis(50)))
        .unwrap();
    socket
}

/// Stands in front of the switch, passes all packets on, and keeps rank 1's payloads by number.
fn capture(proxy: &UdpSocket, switch: SocketAddrV4, stop: &AtomicBool) -> Vec<u8> {
    let (mut payloads, mut buffer) = (BTreeMap::new(), [0; 65_536]);
    thread::scope(|scope| {
        let mut inner: HashMap<SocketAddr, UdpSocket> = HashMap::new();
        while !stop.load(Ordering::Relaxed) {
            let Ok((length, sender)) = proxy.recv_from(&mut buffer) else {
                continue;
            };
            if let Some((header, payload)) = Header::parse(&buffer[..length])
                && (header.kind, header.rank.0) == (Kind::Contribution, 1)
            {
                payloads.insert(header.seq, payload.to_vec());
            }
            let socket = inner.entry(sender).or_insert_with(|| {
                let socket = bind();
                let (back, mut buffer) = (socket.try_clone().unwrap(), [0; 65_536]);
                scope.spawn(move || {
                    while !stop.load(Ordering::Relaxed) {
                        let _ = back
                            .recv(&mut buffer)
                            .map(|length| proxy.send_to(&buffer[..length], sender));
                    }
                });
                socket
            });
            socket.send_to(&buffer[..length], switch).unwrap();
        }
    });
    payloads.into_values().flatten().collect()
}

/// The first client's words in each of two rounds: as captured, and before any mask.
fn seen(secure: bool) -> [(Vec<i32>, Vec<i32>); 2] {
    let (switch, proxy, stop) = (start_switch(), bind(), AtomicBool::new(false));
    let data: Vec<Vec<Row>> = clients(Family::Logistic, 3, WORDS - METRICS_LEN - 1)
        .into_iter()
        .map(|rows| rows[..6].to_vec())
        .collect();
    let mut federation = Federation::new(Family::Logistic, &data, 2).with(|plan| {
        (plan.secure, plan.step, plan.work) = (secure, Some(1e-4), LocalWork::Steps(1))
    });
    federation.switch = proxy.local_addr().unwrap().to_string().parse().ok();
    let (finished, bytes) = thread::scope(|scope| {
        let captured = scope.spawn(|| capture(&proxy, switch.local_addr(), &stop));
        let finished = scope.spawn(|| federation.run()).join();
        stop.store(true, Ordering::Relaxed);
        (finished.unwrap(), captured.join().unwrap())
    });
    let words: Vec<i32> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|&word| i32::from_le_bytes(word))
        .collect();
    [1, 2].map(|round| {
        (
            words[(round - 1) * WORDS..][..WORDS].to_vec(),
            finished.vectors[&(round as u32, ClientId(0))].clone(),
        )
    })
}

/// Pearson's test on each byte of the words, and on the top bits of neighbours. True noise fails
/// about once in 10⁹ times.
fn passes_for_noise(words: &[i32]) -> bool {
    let is_even = |bytes: Vec<u8>| {
        let (mut counts, expected) = ([0.0; 256], bytes.len() as f64 / 256.0);
        bytes
            .iter()
            .for_each(|&byte| counts[usize::from(byte)] += 1.0);
        (130.0..430.0).contains(
            &counts
                .iter()
                .map(|count: &f64| (count - expected).powi(2) / expected)
                .sum::<f64>(),
        )
    };
    let neighbours = words
        .chunks_exact(2)
        .map(|pair| (pair[0] >> 24) as u8 & 0xf0 | (pair[1] >> 28) as u8 & 0x0f);
    (0..4).all(|byte| is_even(words.iter().map(|word| word.to_le_bytes()[byte]).collect()))
        && is_even(neighbours.collect())
}

fn correlation(a: &[i32], b: &[i32]) -> f64 {
    let dot = |a: &[i32], b: &[i32]| {
        a.iter()
            .zip(b)
            .map(|(&a, &b)| f64::from(a) * f64::from(b))
            .sum::<f64>()
    };
    let (a, b) = (&a[..WORDS - METRICS_LEN], &b[..WORDS - METRICS_LEN]);
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

#[test]
fn at_the_switch_a_secure_clients_payload_passes_for_uniform_noise() {
    let [(first, update), (second, _)] = seen(true);
    assert!(passes_for_noise(&first) && passes_for_noise(&second));
    assert!(correlation(&first, &update).abs() < 0.05);
    let change: Vec<i32> = first
        .iter()
        .zip(&second)
        .map(|(a, b)| a.wrapping_sub(*b))
        .collect();
    assert!(
        passes_for_noise(&change),
        "the masks must be new in each round"
    );
}

#[test]
fn at_the_switch_a_plain_clients_payload_is_its_update() {
    for (captured, update) in seen(false) {
        assert!(captured == update && !passes_for_noise(&captured));
    }
}
