//! As much of gRPC as SwitchML uses, over `h2`: unary calls in plain text, with no compression.

pub mod client;
pub mod messages;
pub mod server;

use std::io;
use std::time::Duration;

use bytes::Bytes;
use h2::RecvStream;
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, utf8_percent_encode};
use prost::Message;
use tokio::runtime::{Builder, Runtime};

/// No message of SwitchML's for UDP has a tenth of this.
const MAX_MESSAGE: usize = 1024;
const MAX_HEADERS: u32 = 16 << 10;
const CONTENT_TYPE: &str = "application/grpc";
/// A flag for compression, and the length.
const PREFIX_LEN: usize = 5;

/// The status codes that we send, by their numbers in gRPC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    Unimplemented = 12,
    Unavailable = 14,
}

/// How a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    code: u16,
    pub message: String,
}

impl Status {
    pub fn new(code: Code, message: impl ToString) -> Status {
        Status {
            code: code as u16,
            message: message.to_string(),
        }
    }

    fn broken(error: h2::Error) -> Status {
        Status::new(
            Code::Unavailable,
            format!("the HTTP/2 connection failed: {error}"),
        )
    }

    pub fn write(&self, headers: &mut HeaderMap) {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        headers.insert("grpc-status", self.code.into());
        let message = utf8_percent_encode(&self.message, ESCAPED).to_string();
        if let Ok(message) = HeaderValue::try_from(message) {
            headers.insert("grpc-message", message);
        }
    }

    /// The outcome that `headers` state, if they state one.
    pub fn read(headers: &HeaderMap) -> Option<Result<(), Status>> {
        let code = headers.get("grpc-status")?.to_str().ok()?.parse().ok()?;
        let message = headers.get("grpc-message").map_or_else(
            || format!("gRPC status {code}"),
            |text| {
                let text = percent_decode(text.as_bytes()).decode_utf8_lossy();
                text.replace(char::is_control, " ")
            },
        );
        Some(if code == 0 {
            Ok(())
        } else {
            Err(Status { code, message })
        })
    }
}

/// A runtime that works only while the calling thread blocks on it.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

pub fn encode(message: &impl Message) -> Bytes {
    let bytes = message.encode_to_vec();
    [&[0][..], &(bytes.len() as u32).to_be_bytes(), &bytes]
        .concat()
        .into()
}

pub fn decode<M: Message + Default>(body: &[u8]) -> Result<M, Status> {
    match body.split_first_chunk::<PREFIX_LEN>() {
        Some(([0, len @ ..], bytes)) if u32::from_be_bytes(*len) as usize == bytes.len() => {
            M::decode(bytes).map_err(|error| Status::new(Code::InvalidArgument, error))
        }
        Some(([1, ..], _)) => Err(Status::new(
            Code::Unimplemented,
            "compression is not supported",
        )),
        _ => Err(Status::new(
            Code::InvalidArgument,
            "the body is not one gRPC message",
        )),
    }
}

async fn read_body(stream: &mut RecvStream) -> Result<Vec<u8>, Status> {
    let mut body = Vec::new();
    while let Some(chunk) = stream.data().await {
        let chunk = chunk.map_err(Status::broken)?;
        let _ = stream.flow_control().release_capacity(chunk.len());
        if body.len() + chunk.len() > PREFIX_LEN + MAX_MESSAGE {
            let message = format!("a message has {MAX_MESSAGE} bytes at most");
            return Err(Status::new(Code::ResourceExhausted, message));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// The header `grpc-timeout` has eight digits at most, and a unit.
fn write_timeout(timeout: Duration) -> String {
    match timeout.as_millis() {
        milliseconds @ ..100_000_000 => format!("{milliseconds}m"),
        _ => format!("{}S", timeout.as_secs()),
    }
}

pub fn read_timeout(text: &str) -> Option<Duration> {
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
