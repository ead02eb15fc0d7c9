//! Who a rank is, and how it reaches its switch.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use wiresum_netio::resolve;
use wiresum_protocol::{Carrier, Combination, MAX_NAME, MAX_WORLD, Protocol};

use crate::{Error, Options};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_TIMEOUT: Duration = Duration::from_secs(30 * 24 * 3600);

/// How a rank sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// A UDP socket. It needs no privileges.
    #[default]
    Udp,
    /// AF_XDP sockets. It needs root, and an interface that no other process uses for XDP.
    AfXdp,
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Transport, Error> {
        let mut all = [Transport::Udp, Transport::AfXdp].into_iter();
        all.find(|transport| transport.to_string() == name)
            .ok_or_else(|| {
                Error::usage(format!("there is no transport {name:?}; use udp or afxdp"))
            })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Transport::Udp => "udp",
            Transport::AfXdp => "afxdp",
        })
    }
}

/// One rank of one job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// `HOST:PORT`.
    pub switch: String,
    /// The same on all ranks, and not in use by another job on the switch.
    pub job: String,
    pub rank: usize,
    pub world_size: usize,
    pub transport: Transport,
    pub protocol: Protocol,
    /// `HOST:PORT` of SwitchML's controller. By default, port 50099 of the switch's host.
    pub controller: Option<String>,
    /// What a SwitchML rank sends from. By default, the address of the route to the switch.
    pub source_address: Option<Ipv4Addr>,
    /// By default, the interface that routes to the switch.
    pub interface: Option<String>,
    /// How long a rank or the switch may be silent. A rank that is merely busy is not silent.
    pub timeout: Duration,
    /// For a switch that was started with `--key-file`.
    pub key_file: Option<PathBuf>,
}

impl Config {
    pub fn new(switch: &str, job: &str, rank: usize, world_size: usize) -> Config {
        Config {
            switch: switch.to_owned(),
            job: job.to_owned(),
            rank,
            world_size,
            transport: Transport::default(),
            protocol: Protocol::default(),
            controller: None,
            source_address: None,
            interface: None,
            timeout: DEFAULT_TIMEOUT,
            key_file: None,
        }
    }

    /// Reads the `WIRESUM_*` variables and those of a launcher, as [`Options::resolve`] does.
    pub fn from_env() -> Result<Config, Error> {
        let unset = || {
            Error::usage(
                "WIRESUM_SWITCH is not set; set it, or start this program with `wiresum run`",
            )
        };
        Options::default().resolve()?.ok_or_else(unset)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Config {
            job,
            rank,
            world_size,
            ..
        } = self;
        let problem = if !(1..=MAX_WORLD).contains(world_size) {
            format!("the world size is {world_size}; a job has 1 to {MAX_WORLD} ranks")
        } else if rank >= world_size {
            format!("rank {rank} is not below the world size, {world_size}; ranks count from 0")
        } else if job.is_empty() || job.len() > MAX_NAME || job.contains(char::is_control) {
            format!(
                "the job name {job:?} must have 1 to {MAX_NAME} bytes, and no control characters"
            )
        } else if let Err(problem) = self.combination().check() {
            problem
        } else if self.controller.is_some() && self.protocol != Protocol::SwitchMl {
            format!(
                "only switchml has a controller, but the protocol is {}",
                self.protocol
            )
        } else {
            return check_timeout(self.timeout).map(drop);
        };
        Err(Error::usage(problem))
    }

    pub(crate) fn combination(&self) -> Combination {
        Combination {
            protocol: self.protocol,
            engine: None,
            carrier: Some(match self.transport {
                Transport::Udp => Carrier::Socket,
                Transport::AfXdp => Carrier::Frames,
            }),
        }
    }

    pub(crate) fn switch_address(&self) -> Result<SocketAddrV4, Error> {
        resolve(&self.switch).map_err(|error| match error.is_usage() {
            true => Error::usage(error.to_string()),
            false => Error::setup(error, &self.switch),
        })
    }
}

/// Reads a timeout in seconds, from 0.1 s to 30 days.
pub fn parse_timeout(seconds: &str) -> Result<Duration, Error> {
    let timeout = seconds
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    check_timeout(timeout.ok_or_else(|| {
        Error::usage(format!(
            "the timeout {seconds:?} is not a number of seconds"
        ))
    })?)
}

fn check_timeout(timeout: Duration) -> Result<Duration, Error> {
    match (MIN_TIMEOUT..=MAX_TIMEOUT).contains(&timeout) {
        true => Ok(timeout),
        false => Err(Error::usage(format!(
            "the timeout is {} s; it must be from 0.1 s to 30 days",
            timeout.as_secs_f64()
        ))),
    }
}
