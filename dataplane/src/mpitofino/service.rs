//! The control service's loop: requests go to the registry, and its answers back.
//!
//! mpitofino's daemon exits when its connection closes, so only a peer that breaks the format or
//! stops reading is cut off.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use wiresum_netio::Interface;
use wiresum_protocol::Time;
use wiresum_protocol::mpitofino::control::Request;
use wiresum_protocol::mpitofino::{
    CONTROL_PORT, ChannelEnd, ConnectionId, Output, Registry, job_name,
};
use wiresum_protocol::wire::roce;

use super::beacon::{self, Broadcaster};
use super::connection::Connection;
use crate::engine::monitor::Warning;
use crate::{Error, Handle};

const MAX_CONNECTIONS: usize = 512;
/// How soon a channel that has stopped is ended, and the switch's own end is noticed.
const TICK: Duration = Duration::from_millis(50);

/// It stops, and closes its connections, when dropped.
pub struct ControlService {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ControlService {
    /// Binds in the caller's network namespace, and writes the port that it got into `address`.
    /// The engine serves `listen` on `ports`.
    pub fn spawn(
        address: &mut SocketAddr,
        switch: Handle,
        listen: Ipv4Addr,
        ports: Vec<Interface>,
    ) -> Result<ControlService, Error> {
        let wanted = *address;
        let failed = |source| Error::ControlService {
            address: wanted,
            source,
        };
        let listener = TcpListener::bind(wanted).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        *address = listener.local_addr().map_err(failed)?;
        let broadcaster = beacon::announced(wanted).map(|controller| Broadcaster {
            controller,
            listen,
            ports,
        });
        if broadcaster.is_none() {
            tracing::info!(
                "no beacon is sent, as mpitofino's daemons connect only to port {CONTROL_PORT} of \
                 an IPv4 address on the network"
            );
        }
        let server = Server {
            listener,
            connections: Vec::new(),
            accepted: 0,
            switch,
            listen,
            accepting: Warning::default(),
        };
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let builder = thread::Builder::new().name("controller".to_owned());
        let thread = builder.spawn(move || server.run(broadcaster, &stopped));
        Ok(ControlService {
            stop,
            thread: Some(thread.map_err(Error::Thread)?),
        })
    }
}

impl Drop for ControlService {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // A panic there has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Server {
    listener: TcpListener,
    /// The oldest first, so that the end of one launch is read before the start of the next.
    connections: Vec<Connection>,
    accepted: u64,
    switch: Handle,
    listen: Ipv4Addr,
    accepting: Warning,
}

impl Server {
    fn run(mut self, broadcaster: Option<Broadcaster>, stop: &AtomicBool) {
        let (mut next_beacon, mut broadcasting) = (Instant::now(), Warning::default());
        while !stop.load(Ordering::Relaxed) {
            if let Some(broadcaster) = broadcaster
                .as_ref()
                .filter(|_| Instant::now() >= next_beacon)
            {
                next_beacon = Instant::now() + beacon::INTERVAL;
                broadcasting.update(broadcaster.send());
            }
            let mut readable = self.wait().into_iter();
            let (switch, listen) = (&self.switch, self.listen);
            self.connections
                .retain_mut(|it| readable.next() != Some(true) || serve(it, switch, listen));
            if readable.next() == Some(true) {
                self.accept();
            }
            self.publish();
        }
        self.publish();
    }

    /// Which connections have something to read, and then whether the listener has.
    fn wait(&self) -> Vec<bool> {
        let sockets = self.connections.iter().map(|it| it.stream.as_fd());
        let sockets = sockets.chain([self.listener.as_fd()]);
        let mut watched =
            Vec::from_iter(sockets.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        // Whatever ended the wait, the caller comes back.
        let _ = rustix::event::poll(&mut watched, Timespec::try_from(TICK).ok().as_ref());
        watched.iter().map(|it| !it.revents().is_empty()).collect()
    }

    fn accept(&mut self) {
        self.accepted += 1;
        let id = ConnectionId(self.accepted);
        let accepted = self.listener.accept().and_then(|(stream, peer)| {
            match self.connections.len() < MAX_CONNECTIONS {
                true => Connection::new(id, stream, peer),
                false => Err(io::Error::other(format!(
                    "it has {MAX_CONNECTIONS}, the most"
                ))),
            }
        });
        if accepted.is_err() {
            // With no descriptor to spare, the listener stays readable.
            thread::sleep(TICK);
        }
        let added = accepted.map(|connection| self.connections.push(connection));
        self.accepting.update(
            added.map_err(|error| format!("the control service takes no connection: {error}")),
        );
    }

    /// Sends the registry's answers, and logs the rest.
    fn publish(&mut self) {
        let outputs = with_registry(&self.switch, |registry, now| {
            registry.tick(now);
            registry.take_outputs()
        });
        for output in outputs {
            let Output::Send(id, response) = output else {
                log(output);
                continue;
            };
            if let Some(connection) = self.connections.iter_mut().find(|it| it.id == id)
                && let Err(error) = connection.send(&response)
            {
                tracing::debug!("cannot answer {}: {error}", connection.peer);
                // Reading it then finds the end.
                let _ = connection.stream.shutdown(Shutdown::Both);
            }
        }
    }
}

/// Returns whether the connection stays.
fn serve(connection: &mut Connection, switch: &Handle, listen: Ipv4Addr) -> bool {
    let (id, peer) = (connection.id, connection.peer);
    let outcome = connection.receive(|request| match request {
        Request::GetChannel(request) => {
            let fabric = fabric_address(listen, request.address);
            with_registry(switch, |it, now| it.get_channel(now, id, &request, fabric));
        }
        Request::UnrefChannel { tag } => {
            with_registry(switch, |it, now| it.unref_channel(now, id, tag));
        }
        Request::Unknown => tracing::debug!("{peer} made a request of an unknown kind"),
    });
    let stays = outcome.unwrap_or_else(|error| {
        tracing::warn!("closing the connection from {peer}: {error}");
        false
    });
    if !stays {
        with_registry(switch, |it, now| it.disconnect(now, id));
    }
    stays
}

/// The switch's address as `client` must use it. Connecting only asks for the route.
fn fabric_address(listen: Ipv4Addr, client: Ipv4Addr) -> Ipv4Addr {
    let routed = || {
        let socket = UdpSocket::bind((listen, 0)).ok()?;
        socket.connect((client, roce::UDP_PORT)).ok()?;
        match socket.local_addr().ok()?.ip() {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        }
    };
    let found = listen.is_unspecified().then(routed).flatten();
    found.unwrap_or(listen)
}

fn with_registry<T>(switch: &Handle, work: impl FnOnce(&mut Registry, Time) -> T) -> T {
    let mut planes = switch.0.lock();
    let registry = planes.control.mpitofino_registry();
    work(
        registry.expect("only such a switch has this service"),
        switch.0.origin.elapsed(),
    )
}

fn log(output: Output) {
    match output {
        Output::Send(..) => {}
        Output::Refused {
            tag,
            client_id,
            address,
            reason,
        } => {
            let name = job_name(tag);
            tracing::warn!(
                "job {name:?} has no place for client {client_id} at {address}: {reason}"
            );
        }
        Output::Queued { tag } => tracing::warn!(
            "job {:?} waits for another to end, as their packets would not fit the receive ring together",
            job_name(tag)
        ),
        Output::Started { tag, clients } => {
            tracing::info!("job {:?} started: {clients} ranks", job_name(tag));
        }
        Output::Ended { tag, cause } => match cause {
            ChannelEnd::Stopped { .. } => {
                tracing::warn!("job {:?} stopped: {cause}", job_name(tag))
            }
            _ => tracing::info!("job {:?} ended: {cause}", job_name(tag)),
        },
    }
}
