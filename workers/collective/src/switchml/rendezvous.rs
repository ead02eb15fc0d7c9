//! Meeting the other ranks at the controller, and enrolling there.
//!
//! SwitchML's own controller forgets nothing, and mixes two unfinished broadcasts up. So a barrier
//! follows each broadcast, and a rank that knows it will fail still makes the calls that the others
//! count on.

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_netio::grpc::client::{CallError, Channel};
use wiresum_netio::grpc::messages::{
    self, BarrierRequest, BroadcastRequest, BroadcastResponse, UdpSessionRequest,
    UdpSessionResponse,
};
use wiresum_netio::{Interface, random_bytes, resolve};
use wiresum_protocol::CallHash;
use wiresum_protocol::switchml::CONTROLLER_PORT;
use wiresum_protocol::switchml::packet::Size;

use super::Enrolment;
use crate::{Config, Error};

struct Rendezvous<'a> {
    source: Ipv4Addr,
    mac: [u8; 6],
    controller: SocketAddrV4,
    channel: Channel<'a>,
    job: String,
    rank: u32,
    ranks: u32,
}

/// What each rank tells all others, in the 64 bits of a broadcast.
#[derive(Clone, Copy)]
struct PeerInfo {
    address: Ipv4Addr,
    /// Of the session's id and the job's name, in 31 bits.
    fingerprint: u32,
    has_port: bool,
}

impl PeerInfo {
    fn to_bits(self) -> u64 {
        u64::from(self.address.to_bits()) << 32
            | u64::from(self.fingerprint << 1 | u32::from(self.has_port))
    }

    fn from_bits(bits: u64) -> PeerInfo {
        PeerInfo {
            address: Ipv4Addr::from_bits((bits >> 32) as u32),
            fingerprint: bits as u32 >> 1,
            has_port: bits & 1 == 1,
        }
    }
}

/// Returns once the switch has fresh slots and knows every rank. It fails on all if one has no `port`.
pub(crate) fn enrol<P>(
    config: &Config,
    [local, switch]: [SocketAddrV4; 2],
    mac: Option<[u8; 6]>,
    port: Result<P, String>,
    keep_waiting: &mut dyn FnMut() -> bool,
) -> Result<(P, Enrolment), Error> {
    let failed = |cause: String| Error::setup(cause, &config.switch);
    let controller = match &config.controller {
        None => SocketAddrV4::new(*switch.ip(), CONTROLLER_PORT),
        Some(name) => resolve(name).map_err(|error| match error.is_usage() {
            true => Error::usage(format!(
                "--controller {name:?} is not HOST:PORT with an IPv4 address"
            )),
            false => failed(error.to_string()),
        })?,
    };
    let mac = match (mac, &config.interface) {
        (Some(mac), _) => Ok(mac),
        // Such a rank does not get as far as enrolling.
        (None, _) if port.is_err() => Ok([0; 6]),
        (None, Some(name)) => Interface::by_name(name).and_then(|interface| interface.mac()),
        (None, None) => Interface::mac_of(*local.ip()),
    };
    let mac = mac.map_err(|error| failed(error.to_string()))?;
    let channel = Channel::open(controller, config.timeout, keep_waiting).map_err(|cause| {
        failed(format!(
            "no SwitchML controller answers at {controller}: {cause}; name it with \
             --controller, or start the switch with --protocol switchml"
        ))
    })?;
    let mut rendezvous = Rendezvous {
        source: *local.ip(),
        mac,
        controller,
        channel,
        job: config.job.clone(),
        rank: config.rank as u32,
        ranks: config.world_size as u32,
    };
    rendezvous.run(port).map_err(failed)
}

impl Rendezvous<'_> {
    fn run<P>(&mut self, port: Result<P, String>) -> Result<(P, Enrolment), String> {
        let (id, peers) = match self.all_gather(port.is_ok()) {
            Ok(gathered) => gathered,
            Err(cause) => return Err(port.err().unwrap_or(cause)),
        };
        self.check_peers(&peers)?;
        let port = port?;
        if let Some(rank) = peers.iter().position(|peer| !peer.has_port) {
            return Err(format!("rank {rank} could not open its port"));
        }
        // Rank 0 comes first, because its request clears the switch. If it is refused, the others'
        // requests could only harm the job that has the switch.
        let early = (self.rank == 0).then(|| self.enrol(id));
        let is_open = self.broadcast(matches!(early, Some(Ok(_))).into(), 0)? == 1;
        let enrolment = early.unwrap_or_else(|| match is_open {
            true => self.enrol(id),
            false => {
                Err("rank 0 was refused, and says why; most often another job is running".into())
            }
        });
        self.barrier()?;
        Ok((port, enrolment?))
    }

    /// Agrees on the session's id, and gathers every rank's facts.
    fn all_gather(&mut self, has_port: bool) -> Result<(u64, Vec<PeerInfo>), String> {
        let random = random_bytes().map_err(|error| format!("cannot get random bytes: {error}"))?;
        let id = self.broadcast(u64::from_le_bytes(random), 0)?;
        let hash = self
            .job
            .bytes()
            .map(u64::from)
            .fold(CallHash(id).with(0), CallHash::with);
        let peer = PeerInfo {
            address: self.source,
            fingerprint: hash.0 as u32 >> 1,
            has_port,
        };
        let peers = (0..self.ranks).map(|root| {
            self.broadcast(peer.to_bits(), root)
                .map(PeerInfo::from_bits)
        });
        Ok((id, peers.collect::<Result<_, _>>()?))
    }

    fn check_peers(&self, peers: &[PeerInfo]) -> Result<(), String> {
        let own = peers[self.rank as usize];
        for (rank, peer) in peers.iter().enumerate() {
            if peer.fingerprint != own.fingerprint {
                return Err(format!(
                    "rank {rank} at the controller {} is not of the job {:?}: two jobs are \
                     starting at once, or the controller remembers one that died and needs a reset",
                    self.controller, self.job
                ));
            }
            if let Some(other) = peers[..rank]
                .iter()
                .position(|it| it.address == peer.address && !it.address.is_unspecified())
            {
                return Err(format!(
                    "ranks {other} and {rank} both have the address {}, and SwitchML knows a \
                     worker by its address; run one rank on each host, or give each its own with {}",
                    peer.address,
                    crate::config::SOURCE_VARIABLE
                ));
            }
        }
        Ok(())
    }

    fn broadcast(&mut self, value: u64, root: u32) -> Result<u64, String> {
        let request = BroadcastRequest {
            value,
            rank: self.rank,
            num_workers: self.ranks,
            root,
        };
        let answer = self.channel.call(messages::BROADCAST, &request);
        let (BroadcastResponse { value }, _) =
            answer.map_err(self.while_doing(&format!("waiting for rank {root}")))?;
        self.barrier()?;
        Ok(value)
    }

    fn barrier(&mut self) -> Result<(), String> {
        let request = BarrierRequest {
            num_workers: self.ranks,
        };
        let answer = self.channel.call::<()>(messages::BARRIER, &request);
        answer
            .map(drop)
            .map_err(self.while_doing("waiting for all ranks"))
    }

    fn enrol(&mut self, id: u64) -> Result<Enrolment, String> {
        let request = UdpSessionRequest {
            session_id: id,
            rank: self.rank,
            num_workers: self.ranks,
            mac: messages::mac_number(self.mac),
            ipv4: self.source.to_bits(),
            packet_size: Size::Small as i32,
        };
        let answer = self
            .channel
            .call::<UdpSessionResponse>(messages::UDP_SESSION, &request);
        let (response, metadata) = answer.map_err(self.while_doing("enrolling"))?;
        if response.ipv4 == 0 {
            return Err(format!(
                "the controller at {} refused this rank, and its log says why; most often the MAC \
                 address, {}, is not in its ports.yaml",
                self.controller,
                self.mac.map(|byte| format!("{byte:02x}")).join(":")
            ));
        }
        let text = |name| metadata.get(name)?.to_str().ok();
        Ok(Enrolment {
            session: id,
            switch: response.ipv4.into(),
            engine: text(messages::ENGINE).map(str::to_owned),
            queue_bytes: text(messages::QUEUE_BYTES).and_then(|text| text.parse().ok()),
            queue_frames: text(messages::QUEUE_FRAMES).and_then(|text| text.parse().ok()),
        })
    }

    fn while_doing(&self, step: &str) -> impl FnOnce(CallError) -> String {
        move |error| {
            format!(
                "{error}, while {step} at the controller {}",
                self.controller
            )
        }
    }
}
