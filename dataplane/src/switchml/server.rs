//! The controller's HTTP/2 server, with a limit on all that a client can make the server hold.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{Request, Response};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::body::Body;
use wiresum_netio::grpc::{MAX_HEADERS, read_body, send_body};

use super::controller::Controller;
use super::rendezvous::Call;
use crate::Error;
use crate::service::TcpService;

const MAX_CONNECTIONS: usize = 256;
/// On one connection, which gRPC shares between the channels of a process.
const MAX_CALLS: u32 = 64;
/// For the handshake, and for the body of a request.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection with no call is closed after this, or twice this. A gRPC client opens another
/// when it needs one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a call that states no limit, so that one whose host has died ends too.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// After a failure to accept, such as a lack of descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub fn serve(address: &mut SocketAddr, controller: Controller) -> Result<TcpService, Error> {
    let service = TcpService::spawn("controller", address, |it| accept(it, Arc::new(controller)));
    let address = *address;
    service.map_err(|source| Error::Controller { address, source })
}

async fn accept(listener: TcpListener, controller: Arc<Controller>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(serve_connection(stream, Arc::clone(&controller)));
        }
    }
}

/// Any error ends the connection, and with it the calls.
async fn serve_connection(stream: TcpStream, controller: Arc<Controller>) {
    let _ = stream.set_nodelay(true);
    let mut builder = h2::server::Builder::new();
    builder
        .max_concurrent_streams(MAX_CALLS)
        .max_header_list_size(MAX_HEADERS);
    let Ok(Ok(mut connection)) = timeout(READ_TIMEOUT, builder.handshake(stream)).await else {
        return;
    };
    let (id, mut calls) = (Arc::new(()), JoinSet::new());
    // A call may have ended just before the timeout, and its client be about to make the next.
    let mut was_busy = false;
    loop {
        let next = timeout(IDLE_TIMEOUT, connection.accept()).await;
        while calls.try_join_next().is_some() {}
        match next {
            Ok(Some(Ok((request, reply)))) => {
                let (controller, id) = (Arc::clone(&controller), Arc::clone(&id));
                calls.spawn(async move { respond(handle(request, &controller, id), reply).await });
                was_busy = true;
            }
            Err(_) if was_busy || !calls.is_empty() => was_busy = !calls.is_empty(),
            _ => return,
        }
    }
}

async fn handle(
    request: Request<RecvStream>,
    controller: &Controller,
    connection: Arc<()>,
) -> Result<Response<Body>, Status> {
    let (head, stream) = request.into_parts();
    let header = |name| head.headers.get(name)?.to_str().ok();
    if !header("content-type").is_some_and(|kind| kind.starts_with("application/grpc")) {
        return Err(Status::invalid_argument("this server speaks only gRPC"));
    }
    let deadline = header("grpc-timeout").and_then(parse_timeout);
    let call = Call {
        timeout: deadline.unwrap_or(DEFAULT_TIMEOUT),
        connection,
    };
    let body = timeout(READ_TIMEOUT, read_body(stream)).await;
    let slow = |_| Status::deadline_exceeded("the request did not arrive in time");
    let request = Request::from_parts(head, body.map_err(slow)??);
    Ok(controller.route(request, &call).await)
}

/// Drops `work` if the client cancels the call. A failure to send means that it has gone.
async fn respond(
    work: impl Future<Output = Result<Response<Body>, Status>>,
    mut reply: SendResponse<Bytes>,
) -> Option<()> {
    let mut work = pin!(work);
    let outcome = poll_fn(|context| match reply.poll_reset(context) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(context).map(Some),
    });
    let response = outcome.await?.unwrap_or_else(Status::into_http);
    // A failure has no body: its status is in the head.
    let is_failure = response.headers().contains_key("grpc-status");
    let (head, body) = response.into_parts();
    let stream = reply.send_response(Response::from_parts(head, ()), is_failure);
    send_body(body, stream.ok().filter(|_| !is_failure)?)
        .await
        .ok()
}

/// Reads the header `grpc-timeout`.
pub fn parse_timeout(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanoseconds = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1_000,
        "n" => 1,
        _ => return None,
    };
    Duration::from_nanos(nanoseconds).checked_mul(digits.parse().ok()?)
}
