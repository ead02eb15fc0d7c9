//! A connection on which the calling thread makes one call at a time.

use std::net::SocketAddrV4;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
pub use http::HeaderMap;
use http::{Request, Response};
use prost::Message;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{self, Instant, sleep, timeout_at};
pub use tonic::Code;
use tonic::Status;
use tonic::body::Body;
use tonic::client::{Grpc, GrpcService};

use super::body::{MAX_HEADERS, STATUS_DETAILS, read_body, send_body, unavailable};
use super::codec::Protobuf;

/// How often a server that is not there yet is tried.
const RETRY: Duration = Duration::from_millis(50);
/// The server gets this long to say why a call has run out of time.
const GRACE: Duration = Duration::from_millis(500);
/// How often a caller is asked whether it keeps waiting.
const ASK_EVERY: Duration = Duration::from_millis(10);

pub struct Channel<'a> {
    grpc: Grpc<Connection>,
    timeout: Duration,
    executor: Executor<'a>,
}

/// It works only while a call blocks on it.
struct Executor<'a> {
    runtime: Runtime,
    keep_waiting: &'a mut dyn FnMut() -> bool,
}

impl Executor<'_> {
    fn block_on<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Status> {
        let mut work = pin!(work);
        loop {
            let slice = async { time::timeout(ASK_EVERY, &mut work).await };
            match self.runtime.block_on(slice) {
                Ok(output) => return Ok(output),
                Err(_) if (self.keep_waiting)() => {}
                Err(_) => return Err(Status::cancelled("the wait was given up")),
            }
        }
    }
}

/// Why a call failed, as one line that is safe to print.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub code: Code,
    pub message: String,
}

impl From<Status> for CallError {
    fn from(status: Status) -> CallError {
        let message = match status.message() {
            "" => format!("gRPC status {}", status.code() as i32),
            text => text.replace(char::is_control, " "),
        };
        let code = status.code();
        CallError { code, message }
    }
}

impl<'a> Channel<'a> {
    /// `timeout` limits the wait for the server, and then each call. So does `keep_waiting`.
    pub fn open(
        address: SocketAddrV4,
        timeout: Duration,
        keep_waiting: &'a mut dyn FnMut() -> bool,
    ) -> Result<Channel<'a>, CallError> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let mut executor = Executor {
            runtime: runtime.map_err(Status::from)?,
            keep_waiting,
        };
        let stream = executor.block_on(connect(address, timeout))??;
        let mut builder = h2::client::Builder::new();
        builder.enable_push(false).max_header_list_size(MAX_HEADERS);
        let handshake = executor.block_on(builder.handshake(stream))?;
        let (sender, connection) = handshake.map_err(unavailable)?;
        executor.runtime.spawn(connection);
        let origin = format!("http://{address}").parse().expect("it is a URI");
        let grpc = Grpc::with_origin(Connection(sender), origin);
        Ok(Channel {
            grpc,
            timeout,
            executor,
        })
    }

    /// Returns the response and its metadata.
    pub fn call<M: Message + Default + 'static>(
        &mut self,
        method: &'static str,
        request: &(impl Message + Clone + Default + 'static),
    ) -> Result<(M, HeaderMap), CallError> {
        self.call_within(self.timeout, method, request)
    }

    /// As [`Channel::call`], with a timeout of its own.
    pub fn call_within<M: Message + Default + 'static>(
        &mut self,
        timeout: Duration,
        method: &'static str,
        request: &(impl Message + Clone + Default + 'static),
    ) -> Result<(M, HeaderMap), CallError> {
        let start = Instant::now();
        let (mut grpc, mut request) = (self.grpc.clone(), tonic::Request::new(request.clone()));
        request.set_timeout(timeout);
        let path = http::uri::PathAndQuery::from_static(method);
        let call = grpc.unary(request, path, Protobuf::default());
        let bounded = async { time::timeout(timeout + GRACE, call).await };
        let seconds = timeout.as_secs_f64();
        let late = || Status::deadline_exceeded(format!("no answer came in {seconds} s"));
        let answer = match self.executor.block_on(bounded)?.map_err(|_| late())? {
            // gRPC's own servers reset the stream at the deadline, by a clock of their own.
            Err(it) if it.code() == Code::Unavailable && start.elapsed() >= timeout * 9 / 10 => {
                Err(late())
            }
            answer => answer,
        }?;
        let (metadata, response, _) = answer.into_parts();
        Ok((response, metadata.into_headers()))
    }

    /// Lets `time` pass, and says whether the caller still waits.
    pub fn pause(&mut self, time: Duration) -> bool {
        self.executor.block_on(async { sleep(time).await }).is_ok()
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

async fn connect(address: SocketAddrV4, timeout: Duration) -> Result<TcpStream, Status> {
    let deadline = Instant::now() + timeout;
    loop {
        match timeout_at(deadline, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => {
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Ok(Err(_)) if Instant::now() + RETRY < deadline => sleep(RETRY).await,
            Ok(Err(error)) => return Err(Status::unavailable(error.to_string())),
            Err(_) => return Err(Status::unavailable("it is silent")),
        }
    }
}
