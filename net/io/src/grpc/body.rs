//! Between `h2`'s streams and `tonic`'s bodies.

use std::future::ready;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http_body_util::{BodyExt, Full};
use tonic::Status;
use tonic::body::Body;

/// No message of SwitchML's for UDP has a tenth of this.
const MAX_MESSAGE: usize = 1024;
pub const MAX_HEADERS: u32 = 16 << 10;
/// A flag for compression, and the length.
const PREFIX_LEN: usize = 5;
/// `tonic` panics if this header is not base64, and nothing here reads it.
pub const STATUS_DETAILS: &str = "grpc-status-details-bin";

/// Waits for the whole of a request or a response, which holds one message at most.
pub async fn read_body(mut stream: RecvStream) -> Result<Body, Status> {
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await {
        let chunk = chunk.map_err(unavailable)?;
        let _ = stream.flow_control().release_capacity(chunk.len());
        if body.len() + chunk.len() > PREFIX_LEN + MAX_MESSAGE {
            let message = format!("a message has {MAX_MESSAGE} bytes at most");
            return Err(Status::resource_exhausted(message));
        }
        body.extend_from_slice(&chunk);
    }
    let mut trailers = stream.trailers().await.map_err(unavailable)?;
    if let Some(trailers) = &mut trailers {
        trailers.remove(STATUS_DETAILS);
    }
    let body = Full::new(Bytes::from(body)).with_trailers(ready(trailers.map(Ok)));
    Ok(Body::new(body))
}

pub async fn send_body(body: Body, mut stream: SendStream<Bytes>) -> Result<(), Status> {
    let body = body.collect().await?;
    let trailers = body.trailers().cloned();
    let sent = stream.send_data(body.to_bytes(), trailers.is_none());
    sent.and_then(|()| trailers.map_or(Ok(()), |it| stream.send_trailers(it)))
        .map_err(unavailable)
}

pub fn unavailable(error: h2::Error) -> Status {
    Status::unavailable(format!("the HTTP/2 connection failed: {error}"))
}
