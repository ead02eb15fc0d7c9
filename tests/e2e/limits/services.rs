//! The switch's TCP services: its metrics, and SwitchML's controller.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use wiresum_netio::grpc::client::Channel;

use super::rlimits::Switch;

const TIMEOUT: Duration = Duration::from_secs(30);

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

/// Empty if the server hangs up first.
fn first_bytes(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = vec![0; 64];
    match stream.read(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::ConnectionReset => Vec::new(),
        read => bytes[..read.unwrap()].to_vec(),
    }
}

fn scrape(stream: &mut TcpStream, length: usize) -> String {
    let start = "GET /metrics HTTP/1.1\r\nPadding: ";
    let request = format!("{start:x<width$}\r\n\r\n", width = length - 4);
    stream.write_all(request.as_bytes()).unwrap();
    String::from_utf8(first_bytes(stream)).unwrap()
}

#[test]
fn a_request_for_metrics_has_8_kib_and_64_may_wait() {
    let switch = Switch::local("--metrics 127.0.0.1:0");
    let address = switch.address_after("http://");
    assert!(scrape(&mut connect(&address), 8192).contains(" 200 "));
    assert!(scrape(&mut connect(&address), 8193).contains(" 431 "));

    let mut waiting = Vec::from_iter((0..65).map(|_| connect(&address)));
    assert!(first_bytes(&mut waiting[0]).is_empty());
    for stream in &mut waiting[1..] {
        assert!(scrape(stream, 100).contains(" 200 "));
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_request_for_metrics_has_5_seconds() {
    let switch = Switch::local("--metrics 127.0.0.1:0");
    let start = Instant::now();
    assert!(first_bytes(&mut connect(&switch.address_after("http://"))).is_empty());
    assert!(start.elapsed() >= Duration::from_secs(5));
}

fn controller() -> (Switch, String) {
    let switch = Switch::local("--protocol switchml --controller 127.0.0.1:0");
    let address = switch.address_after("controller is at ");
    (switch, address)
}

#[test]
fn the_controller_takes_256_connections_of_64_calls() {
    const MOST_STREAMS_64: [u8; 6] = [0, 3, 0, 0, 0, 64];
    let (_switch, address) = controller();
    let greeted = |_| {
        let mut stream = connect(&address);
        // HTTP/2 opens with the server's settings.
        let settings = first_bytes(&mut stream);
        assert!(settings[9..].chunks(6).any(|it| it == MOST_STREAMS_64));
        let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
        stream.write_all(preface).unwrap();
        stream
    };
    let _open = Vec::from_iter((0..256).map(greeted));
    assert!(first_bytes(&mut connect(&address)).is_empty());
}

#[test]
fn a_message_to_the_controller_has_1_kib() {
    let (_switch, address) = controller();
    let mut keep_waiting = || true;
    let mut channel = Channel::open(address.parse().unwrap(), TIMEOUT, &mut keep_waiting).unwrap();
    // The field of bytes has a tag and a length, which take 3.
    let mut call = |length: usize| {
        let answer = channel.call::<()>("/none", &vec![0_u8; length - 3]);
        answer.unwrap_err().message
    };
    assert!(call(1024).contains("no such method"));
    assert!(call(1025).contains("1024 bytes at most"));
}
