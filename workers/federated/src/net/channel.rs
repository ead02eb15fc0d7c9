//! One connection: a Noise handshake whose hash both ends sign, then encrypted frames.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use snow::StatelessTransportState;

use super::Message;
use crate::Credentials;
use crate::bytes::digest;
use crate::error::sanitise;
use crate::identity::{Party, Signature};

/// Both ends send this first. The digit is the version of all that follows.
const PREAMBLE: &[u8; 14] = b"wiresum fed 2\n";
const NOISE: &str = "Noise_NN_25519_ChaChaPoly_SHA256";
const TAG: usize = 16;
const FRAME: usize = u16::MAX as usize;
const HANDSHAKE_LIMIT: usize = 4096;

/// Why a connection is of no more use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectionError {
    /// Another connection may do better.
    #[error("{0}")]
    Lost(String),
    /// It would not.
    #[error("{0}")]
    Refused(String),
}

impl ConnectionError {
    pub(crate) fn refused<T>(why: impl Into<String>) -> Result<T, ConnectionError> {
        Err(ConnectionError::Refused(why.into()))
    }
}

impl From<io::Error> for ConnectionError {
    fn from(error: io::Error) -> ConnectionError {
        ConnectionError::Lost(match error.kind() {
            ErrorKind::UnexpectedEof => "the connection was closed".into(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it was silent for too long".into(),
            _ => error.to_string(),
        })
    }
}

impl From<snow::Error> for ConnectionError {
    fn from(error: snow::Error) -> ConnectionError {
        ConnectionError::Lost(format!("a frame was damaged or forged ({error})"))
    }
}

#[derive(Serialize, Deserialize)]
struct Proof {
    party: Party,
    signature: Signature,
}

pub(crate) struct Channel {
    pub peer: Party,
    pub peer_address: IpAddr,
    pub reader: Reader,
    pub writer: Writer,
}

impl Channel {
    pub(crate) fn connect(
        address: &str,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Channel, ConnectionError> {
        let mut failure = ConnectionError::Lost("it has no IPv4 address".into());
        for address in address.to_socket_addrs()?.filter(SocketAddr::is_ipv4) {
            match TcpStream::connect_timeout(&address, timeout) {
                Ok(stream) => return Channel::open(stream, true, credentials, timeout),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    /// The whole handshake must take less than `timeout`.
    pub(crate) fn open(
        stream: TcpStream,
        is_initiator: bool,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Channel, ConnectionError> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let (peer_address, stream) = (stream.peer_addr()?.ip(), Arc::new(stream));
        let mut frames = Frames {
            stream: BufReader::new(Shared(Arc::clone(&stream))),
            deadline: Some(Instant::now() + timeout),
            frame: Vec::new(),
        };
        let (cipher, hash) = handshake(&stream, &mut frames, is_initiator)?;
        let cipher = Arc::new(cipher);
        let mut writer = Writer {
            stream,
            cipher: Arc::clone(&cipher),
            nonce: 0,
            frame: Vec::new(),
        };
        let mut reader = Reader {
            frames,
            cipher,
            nonce: 0,
            message: Vec::new(),
        };

        let statement = |is_initiator: bool| digest("channel", &[&[is_initiator.into()], &hash]);
        writer.send(&Message::new(&Proof {
            party: credentials.identity.party(),
            signature: credentials.identity.sign(&statement(is_initiator)),
        }))?;
        let Proof { party, signature } = reader.receive(HANDSHAKE_LIMIT)?.0;
        let verdict = match party.signed(&statement(!is_initiator), &signature) {
            true => credentials.check(&party),
            false => Err("its signature is wrong".into()),
        };
        writer.send(&Message::new(&verdict))?;
        let theirs = reader.receive::<Result<(), String>>(HANDSHAKE_LIMIT);
        verdict.map_err(ConnectionError::Refused)?;
        (theirs?.0).map_err(|why| {
            ConnectionError::Refused(format!("it refused us: {}", sanitise(&why)))
        })?;
        reader.set_deadline(None);
        Ok(Channel {
            peer: party,
            peer_address,
            reader,
            writer,
        })
    }
}

/// Returns the keys, and the hash that stands for this connection alone.
fn handshake(
    mut stream: &TcpStream,
    frames: &mut Frames,
    is_initiator: bool,
) -> Result<(StatelessTransportState, Vec<u8>), ConnectionError> {
    stream.write_all(PREAMBLE)?;
    let preamble = frames.read(PREAMBLE.len())?;
    if !preamble.starts_with(&PREAMBLE[..12]) {
        return ConnectionError::refused("it does not speak the protocol of wiresum fed");
    } else if preamble != PREAMBLE {
        return ConnectionError::refused(
            "it runs another release of wiresum; upgrade the older of the two",
        );
    }
    let builder = snow::Builder::new(NOISE.parse()?).prologue(PREAMBLE)?;
    let mut noise = match is_initiator {
        true => builder.build_initiator()?,
        false => builder.build_responder()?,
    };
    let mut buffer = [0; 256];
    while !noise.is_handshake_finished() {
        if noise.is_my_turn() {
            let length = noise.write_message(&[], &mut buffer)?;
            stream.write_all(&[&(length as u16).to_le_bytes(), &buffer[..length]].concat())?;
        } else {
            noise.read_message(frames.next()?, &mut buffer)?;
        }
    }
    let hash = noise.get_handshake_hash().to_vec();
    Ok((noise.into_stateless_transport_mode()?, hash))
}

struct Shared(Arc<TcpStream>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

/// Frames that each follow their length, a little-endian `u16`.
struct Frames {
    stream: BufReader<Shared>,
    /// The socket's own timeout does not end a trickle.
    deadline: Option<Instant>,
    frame: Vec<u8>,
}

impl Frames {
    fn next(&mut self) -> io::Result<&[u8]> {
        let length = self.read(2)?;
        let length = u16::from_le_bytes([length[0], length[1]]);
        self.read(length.into())
    }

    fn read(&mut self, length: usize) -> io::Result<&[u8]> {
        self.frame.resize(length.max(self.frame.len()), 0);
        let mut filled = 0;
        while filled < length {
            if self.deadline.is_some_and(|it| Instant::now() > it) {
                return Err(ErrorKind::TimedOut.into());
            }
            match self.stream.read(&mut self.frame[filled..length]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&self.frame[..length])
    }
}

pub(crate) struct Reader {
    frames: Frames,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    message: Vec<u8>,
}

impl Reader {
    pub(crate) fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.frames.deadline = deadline;
    }

    /// The next message, of at most `limit` bytes, and its numbers. Heartbeats are passed over.
    pub(crate) fn receive<T: DeserializeOwned>(
        &mut self,
        limit: usize,
    ) -> Result<(T, &[u8]), ConnectionError> {
        self.message.clear();
        loop {
            let (frame, start) = (self.frames.next()?, self.message.len());
            self.message.resize(start + frame.len(), 0);
            let room = &mut self.message[start..];
            let length = self.cipher.read_message(self.nonce, frame, room)?;
            self.nonce += 1;
            self.message.truncate(start + length);
            match Message::length(&self.message) {
                Some(length) if length > limit => {
                    let why = format!("it sent {length} bytes at once, and the limit is {limit}");
                    return ConnectionError::refused(why);
                }
                Some(length) if length <= self.message.len() => break,
                _ => {}
            }
        }
        let unreadable = |why| format!("it sent a message that cannot be read: {why}");
        Message::parse(&self.message).or_else(|why| ConnectionError::refused(unreadable(why)))
    }
}

pub(crate) struct Writer {
    stream: Arc<TcpStream>,
    cipher: Arc<StatelessTransportState>,
    nonce: u64,
    frame: Vec<u8>,
}

impl Writer {
    pub(crate) fn send(&mut self, message: &Message) -> Result<(), ConnectionError> {
        let parts = [&message.text[..], &message.numbers].into_iter();
        let mut pieces = parts.flat_map(|part| part.chunks(FRAME - TAG));
        pieces.try_for_each(|piece| self.write(piece))
    }

    /// An empty frame, which says that this end is alive.
    pub(crate) fn heartbeat(&mut self) -> Result<(), ConnectionError> {
        self.write(&[])
    }

    fn write(&mut self, piece: &[u8]) -> Result<(), ConnectionError> {
        let frame = &mut self.frame;
        frame.resize(frame.len().max(2 + piece.len() + TAG), 0);
        let length = (self.cipher).write_message(self.nonce, piece, &mut frame[2..])?;
        self.nonce += 1;
        self.frame[..2].copy_from_slice(&(length as u16).to_le_bytes());
        Ok((&*self.stream).write_all(&self.frame[..2 + length])?)
    }

    pub(crate) fn shut(&self, how: Shutdown) {
        let _ = self.stream.shutdown(how);
    }
}
