//! A connection on which the calling thread makes one call at a time.

use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::{HeaderMap, Request};
use prost::Message;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{CONTENT_TYPE, Code, MAX_HEADERS, Status, decode, encode, read_body, write_timeout};

/// How often a server that is not there yet is tried.
const RETRY: Duration = Duration::from_millis(50);
/// The server gets this long to say why a call has run out of time.
const GRACE: Duration = Duration::from_millis(500);

pub struct Channel {
    address: SocketAddrV4,
    patience: Duration,
    sender: SendRequest<Bytes>,
    runtime: Runtime,
}

impl Channel {
    /// `patience` limits the wait for the server, and then each call.
    pub fn open(address: SocketAddrV4, patience: Duration) -> Result<Channel, String> {
        let runtime = super::runtime().map_err(|error| error.to_string())?;
        let sender = runtime.block_on(async {
            let stream = connect(address, patience).await?;
            let mut builder = h2::client::Builder::new();
            builder.enable_push(false).max_header_list_size(MAX_HEADERS);
            let handshake = builder.handshake(stream).await;
            let (sender, connection) = handshake.map_err(|error| error.to_string())?;
            tokio::spawn(connection);
            Ok::<_, String>(sender)
        })?;
        Ok(Channel {
            address,
            patience,
            sender,
            runtime,
        })
    }

    /// Returns the answer and its metadata.
    pub fn call<M: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<(M, HeaderMap), Status> {
        let call = self.exchange(method, encode(request));
        let outcome = self
            .runtime
            .block_on(async { timeout(self.patience + GRACE, call).await });
        let seconds = self.patience.as_secs_f64();
        let late = |_| {
            Status::new(
                Code::DeadlineExceeded,
                format!("no answer came in {seconds} s"),
            )
        };
        let (body, metadata) = outcome.map_err(late)??;
        Ok((decode(&body)?, metadata))
    }

    async fn exchange(&self, method: &str, body: Bytes) -> Result<(Vec<u8>, HeaderMap), Status> {
        let request = Request::post(format!("http://{}{method}", self.address))
            .header("content-type", CONTENT_TYPE)
            .header("te", "trailers")
            .header("grpc-timeout", write_timeout(self.patience))
            .body(())
            .map_err(|error| Status::new(Code::InvalidArgument, error))?;
        let mut sender = self.sender.clone().ready().await.map_err(Status::broken)?;
        let (response, mut stream) = sender
            .send_request(request, false)
            .map_err(Status::broken)?;
        stream.send_data(body, true).map_err(Status::broken)?;
        let (head, mut stream) = response.await.map_err(Status::broken)?.into_parts();
        Status::read(&head.headers).transpose()?;
        let body = read_body(&mut stream).await?;
        let trailers = stream.trailers().await.map_err(Status::broken)?;
        let not_grpc = || Status::new(Code::Unimplemented, "the answer is not gRPC");
        trailers
            .as_ref()
            .and_then(Status::read)
            .ok_or_else(not_grpc)??;
        Ok((body, head.headers))
    }
}

async fn connect(address: SocketAddrV4, patience: Duration) -> Result<TcpStream, String> {
    let deadline = Instant::now() + patience;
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
