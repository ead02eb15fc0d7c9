//! The connection to the control service. The channel lasts until its ranks have closed theirs.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddrV4, TcpStream};
use std::time::{Duration, Instant};

use wiresum_netio::sleep_until_readable;
use wiresum_protocol::mpitofino::control::{GetChannel, Request, Response, split_message};

use crate::Error;

pub struct Control {
    stream: TcpStream,
    controller: SocketAddrV4,
    /// The start of a message.
    unread: Vec<u8>,
}

impl Control {
    pub fn connect(controller: SocketAddrV4, timeout: Duration) -> Result<Control, Error> {
        let connected = TcpStream::connect_timeout(&controller.into(), timeout)
            .and_then(|stream| stream.set_nonblocking(true).map(|()| stream));
        Ok(Control {
            stream: connected.map_err(|source| Error::Connect { controller, source })?,
            controller,
            unread: Vec::new(),
        })
    }

    /// Waits until all the group has asked.
    pub fn get_channel(
        &mut self,
        request: GetChannel,
        timeout: Duration,
    ) -> Result<Response, Error> {
        let (controller, deadline) = (self.controller, Instant::now() + timeout);
        // In one write: mpitofino's switch daemon serves nobody else until it has a whole message.
        let sent = self
            .stream
            .write_all(&Request::GetChannel(request).to_bytes());
        sent.map_err(|source| Error::Control { controller, source })?;
        loop {
            match self.receive()? {
                Some(response) if response.refusal.is_empty() => return Ok(response),
                Some(response) => return Err(Error::Refused(response.refusal)),
                None => {}
            }
            let left = deadline.checked_duration_since(Instant::now());
            let left = left.ok_or(Error::NoChannel {
                controller,
                timeout,
            })?;
            sleep_until_readable(&[&self.stream], left);
        }
    }

    /// Fails if the switch has gone, or has said why the channel has.
    pub fn check(&mut self) -> Result<(), Error> {
        match self.receive()? {
            Some(response) if !response.refusal.is_empty() => Err(Error::Ended(response.refusal)),
            _ => Ok(()),
        }
    }

    fn receive(&mut self) -> Result<Option<Response>, Error> {
        let controller = self.controller;
        let received = self.read_message();
        received.map_err(|source| Error::Control { controller, source })
    }

    fn read_message(&mut self) -> io::Result<Option<Response>> {
        loop {
            let mut rest = &self.unread[..];
            if let Some(message) = split_message(&mut rest).map_err(io::Error::other)? {
                let response = Response::parse(message).map_err(io::Error::other)?;
                self.unread.drain(..self.unread.len() - rest.len());
                return Ok(Some(response));
            }
            let mut buffer = [0; 512];
            match self.stream.read(&mut buffer) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(count) => self.unread.extend(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
