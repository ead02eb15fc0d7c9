//! One TCP connection to the control service.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::sockopt;
use wiresum_protocol::mpitofino::ConnectionId;
use wiresum_protocol::mpitofino::control::{Request, Response, split_message};

/// A host that has died loses its claims after three times this.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// What one connection is given before the next has its turn.
const READ_SIZE: usize = 4096;

pub struct Connection {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub stream: TcpStream,
    /// The start of a message.
    unread: Vec<u8>,
}

impl Connection {
    pub fn new(id: ConnectionId, stream: TcpStream, peer: SocketAddr) -> io::Result<Connection> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE)?;
        sockopt::set_tcp_keepintvl(&stream, KEEPALIVE / 2)?;
        sockopt::set_tcp_keepcnt(&stream, 4)?;
        Ok(Connection {
            id,
            peer,
            stream,
            unread: Vec::new(),
        })
    }

    /// Shows `visit` the requests that have come. Returns false once the peer has closed.
    pub fn receive(&mut self, mut visit: impl FnMut(Request)) -> io::Result<bool> {
        let mut buffer = [0; READ_SIZE];
        match self.stream.read(&mut buffer) {
            Ok(0) => return Ok(false),
            Ok(count) => self.unread.extend(&buffer[..count]),
            Err(error) => {
                return match error.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => Ok(true),
                    ErrorKind::ConnectionReset => Ok(false),
                    _ => Err(error),
                };
            }
        }
        let mut rest = &self.unread[..];
        while let Some(message) = split_message(&mut rest).map_err(io::Error::other)? {
            visit(Request::parse(message).map_err(io::Error::other)?);
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(true)
    }

    /// It fails if the peer has left a whole socket buffer unread.
    pub fn send(&mut self, response: &Response) -> io::Result<()> {
        self.stream.write_all(&response.to_bytes())
    }
}
