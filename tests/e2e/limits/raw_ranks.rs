//! Thousands of ranks on one thread, which take turns to speak the wire format to real switches.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit, setrlimit};
use wiresum_protocol::wire::MAX_PAYLOAD;
use wiresum_protocol::wire::control::{Join, Message, Welcome};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobIdentity, JobParams, MAX_WINDOW, Nonce, Rank};

use super::rlimits::Switch;
use crate::switch_harness::raw;

const DEADLINE: Duration = Duration::from_secs(120);

pub struct RawRank {
    socket: UdpSocket,
    join: Join,
    welcome: Option<Welcome>,
}

/// A job with a rank on each of `switches`, once it has started. The error is a refusal.
pub fn form(name: &str, switches: &[&Switch]) -> Result<Vec<RawRank>, String> {
    form_with(name, switches, (1, 0))
}

/// The same with so many channels, and a round trip of so many microseconds.
pub fn form_with(
    name: &str,
    switches: &[&Switch],
    (channels, rtt_us): (u8, u32),
) -> Result<Vec<RawRank>, String> {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let raw_rank = |(rank, switch): (u16, &&Switch)| RawRank {
        socket: raw::socket(&switch.address),
        join: Join {
            nonce: Nonce(fastrand::u64(..)),
            rank: Rank(rank),
            rtt_us,
            mtu: 1500,
            max_payload: 1440,
            offer: JobParams {
                ranks: switches.len() as u16,
                channels,
                window: MAX_WINDOW,
                payload: MAX_PAYLOAD as u16,
            },
            identity: JobIdentity::named(name),
            ..raw::join_request()
        },
        welcome: None,
    };
    let (mut ranks, start) = (
        Vec::from_iter((0..).zip(switches).map(raw_rank)),
        Instant::now(),
    );
    while ranks.iter().any(|it| it.welcome.is_none()) {
        for raw_rank in ranks.iter_mut().filter(|it| it.welcome.is_none()) {
            assert!(start.elapsed() < DEADLINE, "the job never started");
            raw_rank.ask_to_join()?;
        }
    }
    Ok(ranks)
}

/// Each rank sends ones, and must get the number of ranks.
pub fn assert_sum(ranks: &[RawRank]) {
    let (start, words) = (Instant::now(), |word: u32| word.to_le_bytes().repeat(8));
    let packet = |raw_rank: &RawRank| {
        let Welcome {
            job, local_rank, ..
        } = raw_rank.welcome.clone().unwrap();
        raw::packet(Kind::Contribution, job, local_rank.0, &words(1))
    };
    let mut waiting = Vec::from_iter(ranks);
    while !waiting.is_empty() {
        assert!(start.elapsed() < DEADLINE, "the sum never came");
        for raw_rank in &waiting {
            raw_rank.socket.send(&packet(raw_rank)).unwrap();
        }
        waiting.retain(|raw_rank| {
            let is_sum = |datagram: &Vec<u8>| match Header::parse(datagram) {
                Some((header, sum)) if matches!(header.kind, Kind::Sum | Kind::SumAgain) => {
                    assert_eq!(sum, words(ranks.len() as u32));
                    true
                }
                _ => false,
            };
            !raw_rank.replies().iter().any(is_sum)
        });
    }
}

impl RawRank {
    pub fn params(&self) -> JobParams {
        self.welcome.as_ref().unwrap().params
    }

    fn ask_to_join(&mut self) -> Result<(), String> {
        let request = Message::Join(self.join.clone());
        self.socket.send(&request.to_bytes()).unwrap();
        for reply in self.replies() {
            match Message::parse(&reply).unwrap() {
                Message::Retry { cookie, .. } => self.join.cookie = cookie,
                Message::Waiting { epoch, .. } => self.join.epoch = epoch,
                Message::Welcome(welcome) => self.welcome = Some(welcome),
                Message::Refused { reason, .. } => return Err(reason),
                other => panic!("a join was answered with {other:?}"),
            }
        }
        Ok(())
    }

    /// All that have come, after a short wait for the first.
    fn replies(&self) -> Vec<Vec<u8>> {
        let (socket, mut buffer, mut replies) = (&self.socket, [0; 1500], Vec::new());
        socket.set_nonblocking(false).unwrap();
        let timeout = Duration::from_millis(50);
        socket.set_read_timeout(Some(timeout)).unwrap();
        while let Ok(length) = socket.recv(&mut buffer) {
            replies.push(buffer[..length].to_vec());
            socket.set_nonblocking(true).unwrap();
        }
        replies
    }
}
