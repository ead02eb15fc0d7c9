//! Joining a channel, and the calls on it.

use std::net::SocketAddrV4;
use std::time::Duration;

use wiresum_collective::{Config, Protocol, Transport};
use wiresum_netio::{IdleStrategy, Interface, RoundTrip, Timestamps, UdpPort, resolve};
use wiresum_protocol::mpitofino::control::{ALLREDUCE_INT32, GetChannel};
use wiresum_protocol::mpitofino::job_name;
use wiresum_protocol::{CallHash, JobIdentity};

use crate::afxdp::AfXdpLink;
use crate::link::Link;
use crate::transfer::{Session, Wait};
use crate::verbs::VerbsLink;
use crate::window::Window;
use crate::{Error, discovery};

/// With more on its pipe 3, mpitofino's switch daemon exits.
const MAX_RANKS: usize = 61;

/// One rank of a channel, which it leaves when dropped.
pub struct Client {
    link: AnyLink,
    session: Session,
    engine: String,
    status_address: Option<SocketAddrV4>,
    is_broken: bool,
}

enum AnyLink {
    AfXdp(Box<AfXdpLink>),
    Verbs(Box<VerbsLink>),
}

/// So that the packet loop is compiled for each.
macro_rules! with_link {
    ($any:expr, $link:ident => $work:expr) => {
        match $any {
            AnyLink::AfXdp($link) => $work,
            AnyLink::Verbs($link) => $work,
        }
    };
}

impl Client {
    /// Waits until all ranks have joined. [`Config::switch`] is our switch's `--listen` address, or
    /// a Tofino's `collectives_module_ip_addr` with any port. [`Config::controller`] overrides the
    /// control service's address.
    ///
    /// A launch that joins twice must change [`Config::job`]: mpitofino's switch daemon would give
    /// the second channel what is left of the first.
    pub fn join(config: &Config) -> Result<Client, Error> {
        let identity = check(config)?;
        let (switch, timeout) = (resolve(&config.switch)?, config.timeout);
        let controller = config.controller.as_deref().map(resolve).transpose()?;
        let route = config.route(switch);
        let mut port = UdpPort::open_from(route.local, switch, route.interface)?;
        let local = port.local_address();
        let named = route.interface.map(Interface::by_name);
        let interface = named.unwrap_or_else(|| Interface::by_address(*local.ip()))?;
        let mac = interface.mac()?;
        let mut link = match config.transport {
            Transport::AfXdp => {
                AnyLink::AfXdp(AfXdpLink::open(local, *switch.ip(), interface)?.into())
            }
            _ => AnyLink::Verbs(VerbsLink::open(route)?.into()),
        };
        let (mut control, switch_port) =
            discovery::connect(&mut port, switch, controller, timeout)?;
        let request = GetChannel {
            group: (1..=config.world_size as u64).collect(),
            client_id: config.rank as u64 + 1,
            tag: tag(&identity, config.world_size),
            channel_type: ALLREDUCE_INT32,
            queue_pair: with_link!(&link, it => it.queue_pair()),
            address: *local.ip(),
            mac,
            switch_port: switch_port.into(),
            extended: true,
        };
        tracing::debug!(
            "job {:?} is {} on the switch",
            config.job,
            job_name(request.tag)
        );
        let granted = control.get_channel(request, timeout)?;
        let fabric = granted.fabric_address;
        with_link!(&mut link, it => it.connect(fabric, granted.fabric_queue_pair))?;
        let window = Window::new(granted.window, with_link!(&link, it => it.ring_frames()));
        Ok(Client {
            link,
            session: Session {
                control,
                fabric,
                window,
                timeout,
                idle: IdleStrategy::default(),
                is_timed: false,
                waited: Duration::ZERO,
            },
            status_address: (granted.status_port != 0)
                .then(|| SocketAddrV4::new(fabric, granted.status_port)),
            engine: granted.engine,
            is_broken: false,
        })
    }

    /// Replaces `words` by their wrapping sums over all ranks, which must pass the same length. Up
    /// to 64 are one packet. After an error their values are unspecified, and all later calls fail.
    pub fn sum(&mut self, words: &mut [i32]) -> Result<(), Error> {
        self.call(words, Wait::Poll)
    }

    /// The same, but it sleeps 10 ms between polls, and so leaves its core to others.
    pub fn sum_sleeping(&mut self, words: &mut [i32]) -> Result<(), Error> {
        self.call(words, Wait::Sleep)
    }

    fn call(&mut self, words: &mut [i32], wait: Wait) -> Result<(), Error> {
        if self.is_broken {
            return Err(Error::Broken);
        }
        let outcome = with_link!(&mut self.link, it => self.session.sum(&mut **it, words, wait));
        self.is_broken = outcome.is_err();
        outcome
    }

    /// From now on calls measure [`Client::take_wait`]. The NIC's timestamps serve only calls of one
    /// packet.
    pub fn time_waits(&mut self, is_one_packet: bool) {
        self.session.is_timed = true;
        with_link!(&mut self.link, it => it.set_timestamps(is_one_packet));
    }

    /// The time in which the latest call had nothing to do but wait for results. With `afxdp`
    /// that starts before the system call that sends.
    pub fn take_wait(&mut self) -> RoundTrip {
        let (time, source) = match with_link!(&mut self.link, it => it.take_round_trip()) {
            Some(time) => (time, Timestamps::Nic),
            None => (self.session.waited, Timestamps::Software),
        };
        RoundTrip { time, source }
    }

    /// The most that it sends ahead of its results.
    pub fn packets_in_flight(&self) -> usize {
        self.session.window.in_flight
    }

    /// That of our switch, or `external`.
    pub fn engine(&self) -> &str {
        match self.engine.as_str() {
            "" => "external",
            name => name,
        }
    }

    /// Where our own switch answers status queries.
    pub fn status_address(&self) -> Option<SocketAddrV4> {
        self.status_address
    }
}

fn check(config: &Config) -> Result<JobIdentity, Error> {
    let (protocol, ranks) = (config.protocol, config.world_size);
    if protocol != Protocol::MpiTofino {
        return Err(Error::Usage(format!(
            "this client speaks mpitofino, not {protocol}"
        )));
    }
    if ranks > MAX_RANKS {
        return Err(Error::Usage(format!(
            "an mpitofino job has {MAX_RANKS} ranks at most, not {ranks}"
        )));
    }
    Ok(config.checked_identity()?)
}

/// Each launch has its own, where a launcher tells them apart. So has each world size, as
/// mpitofino's switch daemon exits on a client that is not in its tag's first group.
fn tag(identity: &JobIdentity, world_size: usize) -> u64 {
    let JobIdentity { name, user, launch } = identity;
    let text = name.bytes().chain([0]).chain(user.bytes()).map(u64::from);
    let values = text.chain([*launch, world_size as u64]);
    values.fold(CallHash::default(), CallHash::with).0
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_name_user_launch_and_size_has_its_own_tag() {
        let jobs = [
            ("ab", "c", 0, 2),
            ("a", "bc", 0, 2),
            ("ab", "d", 0, 2),
            ("ab", "c", 1, 2),
            ("ab", "c", 0, 3),
        ];
        let tags = jobs.map(|(name, user, launch, size)| {
            let (name, user) = (name.into(), user.into());
            tag(&JobIdentity { name, user, launch }, size)
        });
        assert_eq!(BTreeSet::from(tags).len(), jobs.len());
    }

    #[test]
    fn what_no_switch_could_serve_is_a_usage_error() {
        let changes: [(fn(&mut Config), _); 5] = [
            (|it| it.world_size = 62, "61 ranks at most"),
            (|it| it.rank = 2, "not below the world size"),
            (|it| it.transport = Transport::Udp, "cannot speak mpitofino"),
            (|it| it.key_file = Some("key".into()), "has no key"),
            (
                |it| it.controller = Some("127.0.0.1".into()),
                "not HOST:PORT",
            ),
        ];
        for (change, expected) in changes {
            let mut config = Config::new("127.0.0.1:9", "job", 0, 2);
            (config.protocol, config.transport) = (Protocol::MpiTofino, Transport::AfXdp);
            change(&mut config);
            let error = Client::join(&config).err().unwrap();
            assert!(
                error.is_usage() && error.to_string().contains(expected),
                "{error}"
            );
        }
    }
}
