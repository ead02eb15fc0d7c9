//! SwitchML's controller service, in front of our switch.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use http::{HeaderMap, HeaderValue};
use tokio::sync::oneshot;
use wiresum_protocol::switch::{BUSY_FOR, Enrolment, Rejection};

use wiresum_netio::grpc::messages::{
    self, BroadcastResponse, UdpSessionRequest, UdpSessionResponse,
};
use wiresum_netio::grpc::server::{self, Answer, Call, Service};
use wiresum_netio::grpc::{self, Code, Status, decode, encode};

use super::Rendezvous;
use crate::Handle;

/// A session that has only just finished still counts as busy, so a new one asks this often.
const ATTEMPTS: u32 = 3;

/// The service, on a thread of its own until this is dropped.
pub struct Controller {
    address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Controller {
    /// Call it in the network namespace of the switch. Port 0 picks a free one.
    pub fn serve(address: SocketAddr, switch: Handle) -> io::Result<Controller> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let (address, runtime) = (listener.local_addr()?, grpc::runtime()?);
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let rendezvous = Rendezvous::default();
        runtime.spawn(server::serve(
            listener,
            Arc::new(Methods { switch, rendezvous }),
        ));
        let (stop, stopped) = oneshot::channel();
        let builder = thread::Builder::new().name("controller".to_owned());
        let thread = builder.spawn(move || drop(runtime.block_on(stopped)))?;
        Ok(Controller {
            address,
            running: Some((stop, thread)),
        })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

struct Methods {
    switch: Handle,
    rendezvous: Rendezvous,
}

impl Service for Methods {
    async fn answer(&self, call: Call) -> Result<Answer, Status> {
        let unimplemented = |message| Err(Status::new(Code::Unimplemented, message));
        let body = match call.method.as_str() {
            messages::BARRIER => {
                encode(&self.rendezvous.barrier(decode(&call.body)?, &call).await?)
            }
            messages::BROADCAST => {
                let value = self
                    .rendezvous
                    .broadcast(decode(&call.body)?, &call)
                    .await?;
                encode(&BroadcastResponse { value })
            }
            messages::UDP_SESSION => return self.enrol(decode(&call.body)?).await,
            messages::RDMA_SESSION => {
                return unimplemented(
                    "this switch speaks SwitchML over UDP only; use the client's dpdk backend",
                );
            }
            _ => return unimplemented("SwitchML's controller has no such method"),
        };
        Ok((body, HeaderMap::new()))
    }
}

impl Methods {
    async fn enrol(&self, request: UdpSessionRequest) -> Result<Answer, Status> {
        let worker = Enrolment {
            session: request.session_id,
            rank: request.rank,
            ranks: request.num_workers,
            address: request.ipv4.into(),
        };
        let mut outcome = self.switch.enrol(&worker);
        for _ in 1..ATTEMPTS {
            if matches!(outcome, Err(Rejection::Busy)) {
                tokio::time::sleep(BUSY_FOR).await;
                outcome = self.switch.enrol(&worker);
            }
        }
        let directions = outcome.map_err(|rejection| match rejection {
            Rejection::Invalid(_) => Status::new(Code::InvalidArgument, rejection),
            _ => Status::new(Code::FailedPrecondition, rejection),
        })?;
        let mut metadata = HeaderMap::new();
        metadata.insert(
            messages::ENGINE,
            HeaderValue::from_static(directions.limits.engine),
        );
        metadata.insert(messages::QUEUE_BYTES, directions.limits.queue_bytes.into());
        metadata.insert(
            messages::QUEUE_FRAMES,
            directions.limits.queue_frames.into(),
        );
        let response = UdpSessionResponse {
            session_id: request.session_id,
            mac: messages::mac_number(directions.mac),
            ipv4: directions.address.to_bits(),
        };
        Ok((encode(&response), metadata))
    }
}
