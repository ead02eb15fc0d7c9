//! Serving calls, with a limit on all that a client can make the server hold.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{CONTENT_TYPE, Code, MAX_HEADERS, Status, read_body, read_timeout};

const MAX_CONNECTIONS: usize = 256;
/// On one connection, which gRPC shares between the channels of a process.
const MAX_CALLS: u32 = 64;
/// For the handshake, and for the body of a request.
const SENDING_TIME: Duration = Duration::from_secs(5);
/// A connection with no call is closed after this, or twice this. A gRPC client opens another when it needs one.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// For a call that states no limit, so that one whose host has died ends too.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(3600);
/// After a failure to accept, such as a lack of descriptors.
const BREATHER: Duration = Duration::from_millis(100);

/// Stands for one connection, and lives as long as that.
#[derive(Default)]
pub struct Caller;

pub struct Call {
    pub method: String,
    /// For [`super::decode`].
    pub body: Vec<u8>,
    /// How long the caller waits.
    pub patience: Duration,
    pub caller: Arc<Caller>,
}

/// From [`super::encode`], with its metadata.
pub type Answer = (Bytes, HeaderMap);

pub trait Service: Send + Sync + 'static {
    /// The future is dropped if the caller gives up.
    fn answer(&self, call: Call) -> impl Future<Output = Result<Answer, Status>> + Send;
}

pub async fn serve(listener: TcpListener, service: Arc<impl Service>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BREATHER).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(converse(stream, Arc::clone(&service)));
        }
    }
}

/// Any error ends the connection, and with it the calls.
async fn converse(stream: TcpStream, service: Arc<impl Service>) {
    let _ = stream.set_nodelay(true);
    let mut builder = h2::server::Builder::new();
    builder
        .max_concurrent_streams(MAX_CALLS)
        .max_header_list_size(MAX_HEADERS);
    let Ok(Ok(mut connection)) = timeout(SENDING_TIME, builder.handshake(stream)).await else {
        return;
    };
    let (caller, mut calls) = (Arc::new(Caller), JoinSet::new());
    // A call may have ended just before a look, and its caller be about to make the next.
    let mut was_busy = false;
    loop {
        let next = timeout(IDLE_TIME, connection.accept()).await;
        while calls.try_join_next().is_some() {}
        match next {
            Ok(Some(Ok((request, reply)))) => {
                calls.spawn(respond(
                    request,
                    reply,
                    Arc::clone(&service),
                    Arc::clone(&caller),
                ));
                was_busy = true;
            }
            Err(_) if was_busy || !calls.is_empty() => was_busy = !calls.is_empty(),
            _ => return,
        }
    }
}

async fn respond(
    request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    service: Arc<impl Service>,
    caller: Arc<Caller>,
) {
    let mut work = pin!(async { service.answer(read_call(request, caller).await?).await });
    let outcome = poll_fn(|context| match reply.poll_reset(context) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(context).map(Some),
    });
    if let Some(outcome) = outcome.await {
        // A failure means that the caller has gone.
        let _ = send(&mut reply, outcome);
    }
}

async fn read_call(request: Request<RecvStream>, caller: Arc<Caller>) -> Result<Call, Status> {
    let (head, mut stream) = request.into_parts();
    let header = |name| head.headers.get(name)?.to_str().ok();
    if !header("content-type").is_some_and(|kind| kind.starts_with(CONTENT_TYPE)) {
        return Err(Status::new(
            Code::InvalidArgument,
            "this server speaks only gRPC",
        ));
    }
    let patience = header("grpc-timeout").and_then(read_timeout);
    let slow = |_| Status::new(Code::DeadlineExceeded, "the request did not arrive in time");
    Ok(Call {
        method: head.uri.path().to_owned(),
        body: timeout(SENDING_TIME, read_body(&mut stream))
            .await
            .map_err(slow)??,
        patience: patience.unwrap_or(DEFAULT_PATIENCE),
        caller,
    })
}

fn send(reply: &mut SendResponse<Bytes>, outcome: Result<Answer, Status>) -> Result<(), h2::Error> {
    let mut response = Response::new(());
    let headers = response.headers_mut();
    headers.insert("content-type", HeaderValue::from_static(CONTENT_TYPE));
    let body = match outcome {
        Ok((body, metadata)) => {
            headers.extend(metadata);
            body
        }
        Err(status) => {
            status.write(headers);
            return reply.send_response(response, true).map(drop);
        }
    };
    let mut stream = reply.send_response(response, false)?;
    stream.send_data(body, false)?;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    stream.send_trailers(trailers)
}
