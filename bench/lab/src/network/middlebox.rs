//! A thread on the bridge that can read, change and drop UDP frames.
//!
//! Frames reach it over a veth pair that has no offloads. So the kernel first cuts batches up and
//! finishes the checksums that a socket left to its NIC, and the thread sees what a wire carries.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::builder::mac;
use super::sampling::{sample, sampling};
use super::setup::await_links;
use super::tool::{BRIDGE, ETHTOOL, IP, NFT};
use super::{Namespace, Network};
use crate::Error;

const TABLE: &str = "netdev middlebox";
/// The pair's end that is a port of the bridge, and the thread's.
const PORT: &str = "middlebox";
const END: &str = "middlebox-end";
const MTU: usize = 9000;
/// Room for every rank's window.
const BUFFER_BYTES: usize = 16 << 20;
const STOP_CHECK: Duration = Duration::from_millis(20);

/// A network has one at a time. Once it is dropped, frames go straight across the bridge again.
pub struct Middlebox {
    bridge: Namespace,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Middlebox {
    /// `inspect` gets every UDP frame, in both directions, and returns whether to pass it on. The
    /// network must have a single NIC.
    pub fn install(
        network: &Network,
        inspect: impl FnMut(&mut [u8]) -> bool + Send + 'static,
    ) -> Result<Middlebox, Error> {
        let socket = network.at_bridge(|| {
            connect(network)?;
            open_socket().map_err(Error::io("open the middlebox's packet socket"))
        })??;
        let stop = Arc::new(AtomicBool::new(false));
        let is_stopped = Arc::clone(&stop);
        let thread = thread::Builder::new().spawn(move || forward(&socket, &is_stopped, inspect));
        let middlebox = Middlebox {
            bridge: network.bridge().clone(),
            stop,
            thread: Some(thread.map_err(Error::io("start a thread"))?),
        };
        middlebox.set_share(1.0)?;
        Ok(middlebox)
    }

    /// From now on it gets only this share of the frames, so that the others keep their speed.
    /// A batch comes whole or not at all.
    pub fn set_share(&self, share: f64) -> Result<(), Error> {
        let divert = format!("ip protocol udp fwd to \"{PORT}\"");
        self.bridge.run(|| sample(TABLE, share, &divert))?
    }
}

impl Drop for Middlebox {
    fn drop(&mut self) {
        let removal = self.bridge.run(|| {
            NFT.run(&["delete", "table", TABLE], "")?;
            IP.run(&["link", "delete", PORT], "")
        });
        if let Err(error) = removal.and_then(|outcome| outcome) {
            tracing::warn!("the middlebox's link stays: {error}");
        }
        self.stop.store(true, Ordering::Relaxed);
        // A panic there has been printed, and has cut the network.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn connect(network: &Network) -> Result<(), Error> {
    let links = [
        format!("link add name {PORT} mtu {MTU} type veth peer name {END} mtu {MTU}"),
        format!("link set dev {END} up"),
        format!("link set dev {PORT} master br0 up"),
        format!(
            "link set dev {PORT} type bridge_slave learning off flood off mcast_flood off bcast_flood off"
        ),
    ];
    IP.batch(&["-batch", "-"], &links)?;
    ETHTOOL.run(&["--features", PORT, "tx", "off"], "")?;
    // The bridge learns nothing from frames that are taken before it sees them.
    let entries = network.bridge_ports().map(|(port, host)| {
        let mac = mac(host.address());
        format!("fdb replace {mac} dev {port} master static")
    });
    BRIDGE.batch(&["-batch", "-"], &Vec::from_iter(entries))?;
    await_links()?;
    let table = format!("table {TABLE} {{\n{}\n}}", sampling(network));
    NFT.batch(&["--file", "-"], &[table])
}

fn open_socket() -> io::Result<OwnedFd> {
    let socket = net::socket_with(
        AddressFamily::PACKET,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        None,
    )?;
    sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)?;
    sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(STOP_CHECK))?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_IP as u16).to_be(),
        sll_ifindex: net::netdevice::name_to_index(&socket, END)? as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let len = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the address is whole, and outlives the call.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}

fn forward(socket: &OwnedFd, stop: &AtomicBool, mut inspect: impl FnMut(&mut [u8]) -> bool) {
    let mut buffer = vec![0; libc::ETH_HLEN as usize + MTU];
    while !stop.load(Ordering::Relaxed) {
        if let Ok((len, _)) = net::recv(socket, &mut buffer[..], RecvFlags::empty())
            && inspect(&mut buffer[..len])
        {
            // A frame that finds no room is lost, as on any link.
            let _ = net::send(socket, &buffer[..len], SendFlags::empty());
        }
    }
}
