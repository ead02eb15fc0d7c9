//! A rank's calls to the controller.

use std::io::ErrorKind;
use std::net::{SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};

use wiresum_netio::grpc::client::{CallError, Channel, Code, HeaderMap};
use wiresum_netio::grpc::messages::{
    self, BarrierRequest, BroadcastRequest, BroadcastResponse, JoinRequest, UdpSessionRequest,
    UdpSessionResponse, VacateRequest, VacateResponse,
};
use wiresum_netio::{Interface, random_bytes, resolve};
use wiresum_protocol::CallHash;
use wiresum_protocol::switchml::CONTROLLER_PORT;
use wiresum_protocol::switchml::packet::Size;

use super::Enrolment;
use super::rendezvous::{self, Controller};
use crate::launcher::process_env;
use crate::{Config, Error};

/// Asking for an address is optional, so a controller that is not there yet is not waited for.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a rank that has failed gets to close its port.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// How often that port is tried.
const RETRY: Duration = Duration::from_millis(10);

/// Returns once the switch has fresh slots and knows every rank. It fails on all if one has no `port`.
pub(crate) fn enrol<P>(
    config: &Config,
    [local, switch]: [SocketAddrV4; 2],
    mac: Option<[u8; 6]>,
    port: Result<P, String>,
    keep_waiting: &mut dyn FnMut() -> bool,
) -> Result<(P, Enrolment), Error> {
    let failed = |cause: String| Error::setup(cause, &config.switch);
    let controller = address(config, switch)?;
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
    let launch = config.identity_in(&process_env).launch;
    let name = config.job.bytes().map(u64::from);
    let request = JoinRequest {
        job: name.fold(CallHash(0).with(launch), CallHash::with).0,
        rank: config.rank as u32,
        num_workers: config.world_size as u32,
        ipv4: local.ip().to_bits(),
        has_port: port.is_ok().into(),
    };
    let mut client = Client {
        channel,
        request: &request,
        mac,
        start: Instant::now(),
    };
    let mut join = || client.channel.call(messages::JOIN, &request);
    let joined = join().or_else(|error| match error.code {
        Code::ResourceExhausted => join(),
        _ => Err(error),
    });
    let outcome = match joined {
        Ok(answer) => Ok(enrolment(answer)),
        Err(error) if error.code == Code::Unimplemented => {
            let no_random = |error| failed(format!("cannot get random bytes: {error}"));
            let random = u64::from_le_bytes(random_bytes().map_err(no_random)?);
            rendezvous::run(&mut client, &request, config.timeout, random)
        }
        Err(error) => Err(error.message),
    };
    let at = |cause| format!("at the controller {controller}, {cause}");
    match (port, outcome) {
        (Ok(port), Ok(enrolment)) => Ok((port, enrolment)),
        (Ok(_), Err(cause)) => Err(failed(at(cause))),
        (Err(own), Ok(_)) => Err(failed(own)),
        (Err(own), Err(cause)) => Err(failed(format!("{own}; {}", at(cause)))),
    }
}

/// A rank of an earlier launch may still hold the port at `local`. Our controller ends its wait to
/// join, or says that it is stuck in a sum, which lasts until its timeout. Whatever fails here fails
/// again, with its cause, when this rank joins.
pub(super) fn vacate(config: &Config, local: SocketAddrV4, switch: SocketAddrV4) {
    let mut keep_waiting = || true;
    let controller = address(config, switch).ok();
    let Some(Ok(mut channel)) = controller
        .filter(|_| !local.ip().is_unspecified())
        .map(|it| Channel::open(it, CONNECT_TIMEOUT, &mut keep_waiting))
    else {
        return;
    };
    let mut is_exiting = |request: &VacateRequest| {
        let answer = channel.call_within(EXIT_TIMEOUT, messages::VACATE, request);
        answer.is_ok_and(|(VacateResponse { is_exiting }, _)| is_exiting != 0)
    };
    let is_taken = || UdpSocket::bind(local).is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
    let mut request = VacateRequest {
        ipv4: local.ip().to_bits(),
        is_waiting: 0,
    };
    let (start, limit) = (Instant::now(), config.timeout.saturating_add(EXIT_TIMEOUT));
    while is_exiting(&request) && is_taken() && start.elapsed() < limit {
        if std::mem::replace(&mut request.is_waiting, 1) == 0 {
            tracing::info!("waiting for a rank of an earlier launch to give up {local}");
        }
        std::thread::sleep(RETRY);
    }
}

fn address(config: &Config, switch: SocketAddrV4) -> Result<SocketAddrV4, Error> {
    let Some(name) = &config.controller else {
        return Ok(SocketAddrV4::new(*switch.ip(), CONTROLLER_PORT));
    };
    resolve(name).map_err(|error| match error.is_usage() {
        true => Error::usage(format!(
            "--controller {name:?} is not HOST:PORT with an IPv4 address"
        )),
        false => Error::setup(error.to_string(), &config.switch),
    })
}

fn enrolment((response, metadata): (UdpSessionResponse, HeaderMap)) -> Enrolment {
    let text = |name| metadata.get(name)?.to_str().ok();
    Enrolment {
        session: response.session_id,
        switch: response.ipv4.into(),
        engine: text(messages::ENGINE).map(str::to_owned),
        queue_bytes: text(messages::QUEUE_BYTES).and_then(|text| text.parse().ok()),
        queue_frames: text(messages::QUEUE_FRAMES).and_then(|text| text.parse().ok()),
    }
}

struct Client<'a, 'b> {
    channel: Channel<'a>,
    request: &'b JoinRequest,
    mac: [u8; 6],
    start: Instant,
}

impl Controller for Client<'_, '_> {
    fn broadcast(&mut self, request: BroadcastRequest, limit: Duration) -> Result<u64, CallError> {
        let answer = self
            .channel
            .call_within(limit, messages::BROADCAST, &request);
        answer.map(|(BroadcastResponse { value }, _)| value)
    }

    fn barrier(&mut self, num_workers: u32, limit: Duration) -> Result<(), CallError> {
        let request = BarrierRequest { num_workers };
        let answer = self.channel.call_within(limit, messages::BARRIER, &request);
        answer.map(|((), _)| ())
    }

    fn enrol(&mut self, session_id: u64) -> Result<Enrolment, String> {
        let request = UdpSessionRequest {
            session_id,
            rank: self.request.rank,
            num_workers: self.request.num_workers,
            mac: messages::mac_number(self.mac),
            ipv4: self.request.ipv4,
            packet_size: Size::Small as i32,
        };
        let answer = self.channel.call(messages::UDP_SESSION, &request);
        let enrolment = enrolment(answer.map_err(|error| format!("{error}, while enrolling"))?);
        if enrolment.switch.is_unspecified() {
            return Err(format!(
                "it refused this rank, and its log says why; most often the MAC address, {}, is \
                 not in its ports.yaml",
                self.mac.map(|byte| format!("{byte:02x}")).join(":")
            ));
        }
        Ok(enrolment)
    }

    fn pause(&mut self, time: Duration) -> bool {
        self.channel.pause(time)
    }

    fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }
}
