//! A connection on which the calling thread makes one call at a time.

use std::net::SocketAddrV4;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, Request, Response};
use prost::Message;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{self, Instant, sleep, timeout_at};
use tonic::Status;
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};

use super::body::{MAX_HEADERS, STATUS_DETAILS, read_body, send_body, unavailable};
use super::codec::Protobuf;

/// How often a server that is not there yet is tried.
const RETRY: Duration = Duration::from_millis(50);
/// The server gets this long to say why a call has run out of time.
const GRACE: Duration = Duration::from_millis(500);

pub struct Channel {
    grpc: Grpc<Connection>,
    timeout: Duration,
    /// It works only while a call blocks on it.
    runtime: Runtime,
}

/// Why a call failed, as one line that is safe to print.
#[derive(Debug, PartialEq, Eq)]
pub struct CallError {
    pub message: String,
}

impl From<Status> for CallError {
    fn from(status: Status) -> CallError {
        let message = match status.message() {
            "" => format!("gRPC status {}", status.code() as i32),
            text => text.replace(char::is_control, " "),
        };
        CallError { message }
    }
}

impl Channel {
    /// `timeout` limits the wait for the server, and then each call.
    pub fn open(address: SocketAddrV4, timeout: Duration) -> Result<Channel, String> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| error.to_string())?;
        let stream = runtime.block_on(connect(address, timeout))?;
        let mut builder = h2::client::Builder::new();
        builder.enable_push(false).max_header_list_size(MAX_HEADERS);
        let handshake = runtime.block_on(builder.handshake(stream));
        let (sender, connection) = handshake.map_err(|error| error.to_string())?;
        runtime.spawn(connection);
        let origin = format!("http://{address}").parse().expect("it is a URI");
        let grpc = Grpc::with_origin(Connection(sender), origin);
        Ok(Channel {
            grpc,
            timeout,
            runtime,
        })
    }

    /// Returns the response and its metadata.
    pub fn call<M: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: &(impl Message + Clone + Default + 'static),
    ) -> Result<(M, HeaderMap), CallError> {
        let (mut grpc, mut request) = (self.grpc.clone(), tonic::Request::new(request.clone()));
        request.set_timeout(self.timeout);
        let path = http::uri::PathAndQuery::from_static(method);
        let call = grpc.unary(request, path, Protobuf::default());
        let bounded = async { time::timeout(self.timeout + GRACE, call).await };
        let seconds = self.timeout.as_secs_f64();
        let late = |_| Status::deadline_exceeded(format!("no answer came in {seconds} s"));
        let (metadata, response, _) = self.runtime.block_on(bounded).map_err(late)??.into_parts();
        Ok((response, metadata.into_headers()))
    }
}

#[derive(Clone)]
struct Connection(SendRequest<Bytes>);

impl GrpcService<Body> for Connection {
    type ResponseBody = Body;
    type Error = Status;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, Status>>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (ready, (head, body)) = (self.0.clone().ready(), request.into_parts());
        Box::pin(async move {
            let mut sender = ready.await.map_err(unavailable)?;
            let sent = sender.send_request(Request::from_parts(head, ()), false);
            let (response, stream) = sent.map_err(unavailable)?;
            send_body(body, stream).await?;
            let (mut head, stream) = response.await.map_err(unavailable)?.into_parts();
            head.headers.remove(STATUS_DETAILS);
            Ok(Response::from_parts(head, read_body(stream).await?))
        })
    }
}

async fn connect(address: SocketAddrV4, timeout: Duration) -> Result<TcpStream, String> {
    let deadline = Instant::now() + timeout;
    loop {
        match timeout_at(deadline, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Ok(Err(_)) if Instant::now() + RETRY < deadline => sleep(RETRY).await,
            Ok(Err(error)) => return Err(error.to_string()),
            Err(_) => return Err("it is silent".to_owned()),
        }
    }
}
