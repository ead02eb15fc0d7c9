//! The control service's messages: protobufs on TCP, each behind its length.
//!
//! Fields from 1000 on are ours. mpitofino's programs skip them.

use std::net::Ipv4Addr;

use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType, bytes, string, uint32, uint64};

/// Twice the longest request that mpitofino's daemon takes from a client.
pub const MAX_MESSAGE: usize = 128 << 10;
/// The only type of channel.
pub const ALLREDUCE_INT32: u32 = 0;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("a message of {0} bytes; the limit is {MAX_MESSAGE}")]
    TooLong(usize),
    #[error("a message that is not a protobuf of mpitofino's")]
    Protobuf,
}

impl From<DecodeError> for Malformed {
    fn from(_: DecodeError) -> Malformed {
        Malformed::Protobuf
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    GetChannel(GetChannel),
    /// No client behind this connection uses the tag any more.
    UnrefChannel {
        tag: u64,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GetChannel {
    /// The ids of all the channel's clients.
    pub group: Vec<u64>,
    pub client_id: u64,
    pub tag: u64,
    pub channel_type: u32,
    pub queue_pair: u32,
    pub address: Ipv4Addr,
    pub mac: [u8; 6],
    pub switch_port: u32,
    /// Whether the sender reads our fields. mpitofino's daemon would take a refusal for a grant.
    pub extended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub client_id: u64,
    pub tag: u64,
    pub fabric_address: Ipv4Addr,
    pub fabric_queue_pair: u32,
    /// Empty from mpitofino's own switch.
    pub engine: String,
    /// The UDP port for status queries, or 0.
    pub status_port: u16,
    /// Unless it is empty, there is no channel, or no longer, for this reason.
    pub refusal: String,
    /// The packets that each client may have in flight, if the switch has a limit of its own.
    pub window: Option<usize>,
}

/// Takes the first message off `stream`, if all of it is there.
pub fn split_message<'a>(stream: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Malformed> {
    let Some((length, rest)) = stream.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*length) as usize;
    if length > MAX_MESSAGE {
        return Err(Malformed::TooLong(length));
    }
    Ok(rest.split_at_checked(length).map(|(message, rest)| {
        *stream = rest;
        message
    }))
}

impl Request {
    pub fn parse(message: &[u8]) -> Result<Request, Malformed> {
        let mut request = Request::Unknown;
        for_each_field(message, |field| {
            match field.number {
                1 => request = Request::GetChannel(GetChannel::parse(&field.bytes()?)?),
                2 => {
                    let mut tag = 0;
                    for_each_field(&field.bytes()?, |field| match field.number {
                        1 => field.integer().map(|value| tag = value),
                        _ => field.skip(),
                    })?;
                    request = Request::UnrefChannel { tag };
                }
                _ => field.skip()?,
            }
            Ok(())
        })?;
        Ok(request)
    }

    /// With its length in front.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut message = Vec::new();
        match self {
            Request::GetChannel(request) => bytes::encode(1, &request.encode(), &mut message),
            Request::UnrefChannel { tag } => bytes::encode(2, &integers([(1, *tag)]), &mut message),
            Request::Unknown => {}
        }
        with_length(&message)
    }
}

impl GetChannel {
    fn parse(message: &[u8]) -> Result<GetChannel, DecodeError> {
        let mut request = GetChannel {
            group: Vec::new(),
            client_id: 0,
            tag: 0,
            channel_type: ALLREDUCE_INT32,
            queue_pair: 0,
            address: Ipv4Addr::UNSPECIFIED,
            mac: [0; 6],
            switch_port: 0,
            extended: false,
        };
        for_each_field(message, |field| {
            match field.number {
                1 => field.append_to(&mut request.group)?,
                2 => request.client_id = field.integer()?,
                3 => request.tag = field.integer()?,
                4 => request.channel_type = field.integer()? as u32,
                5 => request.queue_pair = field.integer()? as u32,
                6 => request.address = address_of(field.integer()?),
                7 => {
                    // The daemon leaves the other two bytes uninitialised.
                    let [mac @ .., _, _] = field.integer()?.to_le_bytes();
                    request.mac = mac;
                }
                8 => request.switch_port = field.integer()? as u32,
                1000 => request.extended = field.integer()? != 0,
                _ => field.skip()?,
            }
            Ok(())
        })?;
        Ok(request)
    }

    fn encode(&self) -> Vec<u8> {
        let [a, b, c, d, e, f] = self.mac;
        let mut message = Vec::new();
        uint64::encode_packed(1, &self.group, &mut message);
        message.extend(integers([
            (2, self.client_id),
            (3, self.tag),
            (4, self.channel_type.into()),
            (5, self.queue_pair.into()),
            (6, number_of(self.address)),
            (7, u64::from_le_bytes([a, b, c, d, e, f, 0, 0])),
            (8, self.switch_port.into()),
            (1000, self.extended.into()),
        ]));
        message
    }
}

impl Response {
    /// With no channel, and none of our fields.
    pub fn to(client_id: u64, tag: u64) -> Response {
        Response {
            client_id,
            tag,
            fabric_address: Ipv4Addr::UNSPECIFIED,
            fabric_queue_pair: 0,
            engine: String::new(),
            status_port: 0,
            refusal: String::new(),
            window: None,
        }
    }

    pub fn parse(message: &[u8]) -> Result<Response, Malformed> {
        let mut response = Response::to(0, 0);
        for_each_field(message, |field| {
            match field.number {
                1 => response.client_id = field.integer()?,
                2 => response.tag = field.integer()?,
                3 => response.fabric_address = address_of(field.integer()?),
                4 => response.fabric_queue_pair = field.integer()? as u32,
                1000 => response.engine = field.text()?,
                1001 => response.status_port = field.integer()? as u16,
                1002 => response.refusal = field.text()?,
                1003 => response.window = Some(field.integer()? as usize),
                _ => field.skip()?,
            }
            Ok(())
        })?;
        Ok(response)
    }

    /// With its length in front.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut message = integers([
            (1, self.client_id),
            (2, self.tag),
            (3, number_of(self.fabric_address)),
            (4, self.fabric_queue_pair.into()),
        ]);
        if !self.engine.is_empty() {
            string::encode(1000, &self.engine, &mut message);
        }
        if self.status_port != 0 {
            uint32::encode(1001, &self.status_port.into(), &mut message);
        }
        if !self.refusal.is_empty() {
            string::encode(1002, &self.refusal, &mut message);
        }
        if let Some(window) = self.window {
            uint64::encode(1003, &(window as u64), &mut message);
        }
        with_length(&message)
    }
}

/// mpitofino copies an address's bytes into an integer, on a little-endian host.
fn number_of(address: Ipv4Addr) -> u64 {
    u32::from_le_bytes(address.octets()).into()
}

fn address_of(number: u64) -> Ipv4Addr {
    (number as u32).to_le_bytes().into()
}

fn with_length(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes(), message].concat()
}

/// Zeros are left out, as proto3 has it.
fn integers<const N: usize>(fields: [(u32, u64); N]) -> Vec<u8> {
    let mut message = Vec::new();
    for (number, value) in fields.into_iter().filter(|&(_, value)| value != 0) {
        uint64::encode(number, &value, &mut message);
    }
    message
}

/// A field whose key has been read. Each method consumes its value.
struct Field<'a, 'b> {
    number: u32,
    wire: WireType,
    rest: &'a mut &'b [u8],
}

fn for_each_field(
    mut message: &[u8],
    mut visit: impl FnMut(Field) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    while !message.is_empty() {
        let (number, wire) = encoding::decode_key(&mut message)?;
        let rest = &mut message;
        visit(Field { number, wire, rest })?;
    }
    Ok(())
}

impl Field<'_, '_> {
    fn integer(self) -> Result<u64, DecodeError> {
        let mut value = 0;
        uint64::merge(self.wire, &mut value, self.rest, DecodeContext::default()).map(|()| value)
    }

    fn append_to(self, values: &mut Vec<u64>) -> Result<(), DecodeError> {
        uint64::merge_repeated(self.wire, values, self.rest, DecodeContext::default())
    }

    fn bytes(self) -> Result<Vec<u8>, DecodeError> {
        let mut value = Vec::new();
        bytes::merge(self.wire, &mut value, self.rest, DecodeContext::default()).map(|()| value)
    }

    /// It is for a terminal, so it loses its control characters.
    fn text(self) -> Result<String, DecodeError> {
        Ok(String::from_utf8_lossy(&self.bytes()?).replace(char::is_control, "\u{fffd}"))
    }

    fn skip(self) -> Result<(), DecodeError> {
        encoding::skip_field(self.wire, self.number, self.rest, DecodeContext::default())
    }
}
