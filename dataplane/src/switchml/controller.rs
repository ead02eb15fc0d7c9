//! The controller's methods.

use std::net::{Ipv4Addr, SocketAddrV4};

use prost::Message;
use tonic::body::Body;
use tonic::metadata::MetadataValue;
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};
use wiresum_netio::grpc::Protobuf;
use wiresum_netio::grpc::messages::{
    self, BroadcastResponse, UdpSessionRequest, UdpSessionResponse, VacateRequest, VacateResponse,
};
use wiresum_netio::{Interface, UdpPort, local_addresses, random_bytes};
use wiresum_protocol::switch::{BUSY_FOR, Enrolment, Limits, Peer, Refusal};
use wiresum_protocol::switchml::WORKER_PORT;

use super::admission::Claim;
use super::join::Session;
use super::rendezvous::{Call, Rendezvous};
use crate::Engine;
use crate::state::{Handle, Planes};

/// A session that has only just finished still counts as busy, so a new one asks this often.
const ATTEMPTS: u32 = 3;

pub struct Controller {
    pub switch: Handle,
    pub engine: Engine,
    pub listen: Ipv4Addr,
    /// Of a port that the kernel does not know.
    pub mac: Option<[u8; 6]>,
    pub rendezvous: Rendezvous,
}

impl Controller {
    /// The future is dropped if the client gives up.
    pub async fn route(&self, request: http::Request<Body>, call: &Call) -> http::Response<Body> {
        let barrier = |it| async { self.rendezvous.barrier(it, call).await.map(Response::new) };
        let broadcast = |request| async {
            let value = self.rendezvous.broadcast(request, call).await?;
            Ok(Response::new(BroadcastResponse { value }))
        };
        let joins = &self.rendezvous.joins;
        let join = |it| joins.join(it, call, |claims| self.start_job(claims));
        let vacate = |it| async { Ok(Response::new(self.vacate(it).await)) };
        let unimplemented = match request.uri().path() {
            messages::JOIN => return unary(request, join).await,
            messages::VACATE => return unary(request, vacate).await,
            messages::BARRIER => return unary(request, barrier).await,
            messages::BROADCAST => return unary(request, broadcast).await,
            messages::UDP_SESSION => return unary(request, |it| self.udp_session(it)).await,
            messages::RDMA_SESSION => {
                "this switch speaks SwitchML over UDP only; use the client's dpdk backend"
            }
            _ => "SwitchML's controller has no such method",
        };
        Status::unimplemented(unimplemented).into_http()
    }

    async fn udp_session(&self, request: UdpSessionRequest) -> Result<Session, Status> {
        let worker = Enrolment {
            session: request.session_id,
            rank: request.rank,
            ranks: request.num_workers,
            address: request.ipv4.into(),
        };
        Ok(self.enrol(&[worker]).await?.remove(0))
    }

    async fn vacate(&self, request: VacateRequest) -> VacateResponse {
        let is_exiting =
            self.rendezvous.joins.vacate(&request) || self.is_stalled(request.ipv4.into()).await;
        VacateResponse {
            is_exiting: is_exiting.into(),
        }
    }

    /// Whether the worker at `address` waits in a sum that does not advance. No packet of
    /// SwitchML's can tell it to stop, but its own timeout will.
    async fn is_stalled(&self, address: Ipv4Addr) -> bool {
        let sums_before_wait = || {
            let job = self.switch.status().jobs.pop()?;
            let own = job.members.iter().find(|it| *it.address.ip() == address)?;
            let waits = !own.awaited && job.members.iter().any(|it| it.awaited);
            waits.then_some(job.completed)
        };
        let Some(before) = sums_before_wait() else {
            return false;
        };
        tokio::time::sleep(BUSY_FOR).await;
        sums_before_wait() == Some(before)
    }

    async fn start_job(&self, claims: Vec<Claim>) -> Result<Vec<Session>, Status> {
        let session = u64::from_le_bytes(random_bytes()?);
        let worker = |claim: &Claim| Enrolment {
            session,
            rank: claim.rank.0.into(),
            ranks: claim.ranks.into(),
            address: claim.address,
        };
        self.enrol(&Vec::from_iter(claims.iter().map(worker))).await
    }

    /// Returns an answer for each of `workers`.
    async fn enrol(&self, workers: &[Enrolment]) -> Result<Vec<Session>, Status> {
        let status = |refusal: Refusal| match refusal {
            Refusal::Invalid(_) => Status::invalid_argument(refusal.to_string()),
            _ => Status::failed_precondition(refusal.to_string()),
        };
        let next_hops = workers.iter().map(|it| self.addresses_for(it.address));
        let next_hops: Result<Vec<_>, _> = next_hops.collect();
        let next_hops = next_hops.map_err(|it| status(Refusal::Engine(it.into())))?;
        let mut outcome = self.register(workers);
        for _ in 1..ATTEMPTS {
            if matches!(outcome, Err(Refusal::Busy)) {
                tokio::time::sleep(BUSY_FOR).await;
                outcome = self.register(workers);
            }
        }
        let limits = outcome.map_err(status)?;
        let answer = |(worker, (mac, address)): (&Enrolment, ([u8; 6], Ipv4Addr))| {
            let mut response = Response::new(UdpSessionResponse {
                session_id: worker.session,
                mac: messages::mac_number(mac),
                ipv4: address.to_bits(),
            });
            let metadata = response.metadata_mut();
            metadata.insert(messages::ENGINE, MetadataValue::from_static(limits.engine));
            metadata.insert(messages::QUEUE_BYTES, limits.capacity.queue_bytes.into());
            metadata.insert(messages::QUEUE_FRAMES, limits.capacity.queue_frames.into());
            response
        };
        Ok(workers.iter().zip(next_hops).map(answer).collect())
    }

    fn register(&self, workers: &[Enrolment]) -> Result<Limits, Refusal> {
        let Planes { control, dataplane } = &mut *self.switch.0.lock();
        for worker in workers {
            control.enrol(self.switch.0.origin.elapsed(), worker, &mut **dataplane)?;
        }
        Ok(dataplane.limits())
    }

    /// Where `worker` is to send its frames. SwitchML's own clients use no ARP.
    fn addresses_for(&self, worker: Ipv4Addr) -> Result<([u8; 6], Ipv4Addr), String> {
        let text = |error: wiresum_netio::Error| error.to_string();
        let own = local_addresses().map_err(text)?;
        let is_local = worker.is_loopback() || own.iter().any(|&(_, address)| address == worker);
        let remote = SocketAddrV4::new(worker, WORKER_PORT);
        if is_local && matches!(self.engine, Engine::Xdp | Engine::AfXdp) {
            return Err(wiresum_ebpf::missed_program(Peer::new(remote, worker)));
        }
        let address = match self.listen.is_unspecified() {
            // Connecting sends nothing, and shows which of our addresses the route has.
            true => UdpPort::open(remote, None)
                .map(|port| *port.local_address().ip())
                .map_err(|_| format!("the switch has no route to {worker}"))?,
            false => self.listen,
        };
        let mac = self.mac.map_or_else(|| Interface::mac_of(address), Ok);
        Ok((mac.map_err(text)?, address))
    }
}

async fn unary<In, Out, F>(
    request: http::Request<Body>,
    method: impl FnMut(In) -> F,
) -> http::Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + Default + 'static,
    F: Future<Output = Result<Response<Out>, Status>>,
{
    let mut grpc = Grpc::new(Protobuf::default());
    grpc.unary(Method(method), request).await
}

struct Method<M>(M);

impl<In, Out, F, M> UnaryService<In> for Method<M>
where
    M: FnMut(In) -> F,
    F: Future<Output = Result<Response<Out>, Status>>,
{
    type Response = Out;
    type Future = F;

    fn call(&mut self, request: Request<In>) -> F {
        self.0(request.into_inner())
    }
}
