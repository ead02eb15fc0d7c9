//! A TCP connection that always has data to send.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustix::net::{AddressFamily, SocketType, sockopt};
use wiresum_lab::Host;

use crate::Error;

const CHUNK: usize = 1 << 16;

pub(crate) struct Stream {
    /// Of its congestion control.
    pub name: String,
    sender: TcpStream,
    receiver: TcpStream,
    received: AtomicU64,
}

impl Stream {
    pub fn connect(from: &Host, to: &Host, name: &str) -> Result<Stream, Error> {
        let failed = || Error::io("open a TCP connection");
        let listener = to.run(|| TcpListener::bind((to.address(), 0)))?;
        let listener = listener.map_err(failed())?;
        let socket =
            from.run(|| rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None))?;
        let socket = socket.map_err(|cause| failed()(cause.into()))?;
        // Before connecting, or the pacing of the default control would stay on.
        sockopt::set_tcp_congestion(&socket, name).map_err(|_| {
            Error::Invalid(format!(
                "this kernel has no TCP congestion control {name:?}: \
                 `sysctl net.ipv4.tcp_available_congestion_control` lists those that it has"
            ))
        })?;
        let connect = || -> io::Result<TcpStream> {
            rustix::net::connect(&socket, &listener.local_addr()?)?;
            Ok(listener.accept()?.0)
        };
        Ok(Stream {
            name: name.into(),
            receiver: connect().map_err(failed())?,
            sender: socket.into(),
            received: AtomicU64::new(0),
        })
    }

    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }

    pub fn send(&self, stop: &AtomicBool) -> Result<(), Error> {
        let chunk = vec![0; CHUNK];
        repeat_until(stop, || (&self.sender).write_all(&chunk))
    }

    pub fn receive(&self, stop: &AtomicBool) -> Result<(), Error> {
        let mut chunk = vec![0; CHUNK];
        repeat_until(stop, || {
            let len = (&self.receiver).read(&mut chunk)?;
            self.received.fetch_add(len as u64, Relaxed);
            Ok(())
        })
    }

    /// Wakes both ends, once they have been told to stop.
    pub fn close(&self) {
        for end in [&self.sender, &self.receiver] {
            // It fails only if the other end's closing has come first.
            let _ = end.shutdown(Shutdown::Both);
        }
    }
}

fn repeat_until(stop: &AtomicBool, mut step: impl FnMut() -> io::Result<()>) -> Result<(), Error> {
    loop {
        let outcome = step();
        if stop.load(Relaxed) {
            return Ok(());
        }
        outcome.map_err(Error::io("keep a TCP stream going"))?;
    }
}
