//! Socket options, and the settings that all our UDP sockets share.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::net::{RecvFlags, sockopt};

/// Asked for in each direction. Without privileges `net.core.rmem_max` may allow less.
const BUFFER_BYTES: libc::c_int = 8 << 20;
/// A queued datagram costs the kernel up to this many times its length.
const BUFFER_OVERHEAD: usize = 3;

/// A socket that never blocks and never fragments.
pub fn bind(address: SocketAddrV4) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    // Sets "don't fragment" but ignores the path MTU: ranks probe the path themselves when they join.
    set_option(
        &socket,
        libc::IPPROTO_IP,
        libc::IP_MTU_DISCOVER,
        libc::IP_PMTUDISC_PROBE,
    )?;
    for (forced, plain) in [
        (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF),
        (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF),
    ] {
        set_option(&socket, libc::SOL_SOCKET, forced, BUFFER_BYTES)
            .or_else(|_| set_option(&socket, libc::SOL_SOCKET, plain, BUFFER_BYTES))?;
    }
    Ok(socket)
}

/// Makes reads without `MSG_DONTWAIT` poll the queue that the last datagram came from, and then
/// sleep for as short a time as the kernel can. The reader's core then does the work of
/// receiving, with no interrupt. It fails where there is no such queue, as on loopback.
pub fn enable_busy_polling(socket: &UdpSocket) -> io::Result<()> {
    const POLL_MICROSECONDS: libc::c_int = 100;
    if get_option(socket, libc::SOL_SOCKET, libc::SO_INCOMING_NAPI_ID)? == 0 {
        return Err(io::ErrorKind::Unsupported.into());
    }
    set_option(
        socket,
        libc::SOL_SOCKET,
        libc::SO_BUSY_POLL,
        POLL_MICROSECONDS,
    )?;
    socket.set_read_timeout(Some(Duration::from_micros(1)))?;
    socket.set_nonblocking(false)
}

/// Asks the kernel not to segment the batches that arrive, and to coalesce datagrams into batches.
/// One that cannot do so delivers them singly.
pub fn enable_gro(socket: &UdpSocket) {
    let _ = set_option(socket, libc::SOL_UDP, libc::UDP_GRO, 1);
}

pub fn local_address(socket: &UdpSocket) -> io::Result<SocketAddrV4> {
    match socket.local_addr()? {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

/// The bytes of datagrams that can wait in `socket` to be read.
pub fn queue_bytes(socket: &UdpSocket) -> io::Result<usize> {
    Ok(sockopt::socket_recv_buffer_size(socket)? / BUFFER_OVERHEAD)
}

/// How many packets it has dropped, for any reason. The count wraps.
pub fn drops(socket: &UdpSocket) -> io::Result<u32> {
    const SK_MEMINFO_DROPS: usize = 8;
    get_words::<{ SK_MEMINFO_DROPS + 1 }>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO)
        .map(|counts| counts[SK_MEMINFO_DROPS] as u32)
}

/// Reads what `IP_RECVERR` has queued, which would keep the socket ready. After an ICMP error the
/// kernel fails another call for as long as some are left.
#[cold]
pub fn discard_errors(socket: &UdpSocket) {
    const MOST: usize = 256;
    let read = || {
        rustix::net::recv(
            socket,
            &mut [0; 0],
            RecvFlags::ERRQUEUE | RecvFlags::DONTWAIT,
        )
    };
    (0..MOST).take_while(|_| read().is_ok()).count();
}

pub fn set_option(
    socket: impl AsFd,
    level: libc::c_int,
    name: libc::c_int,
    value: libc::c_int,
) -> io::Result<()> {
    let len = size_of_val(&value) as libc::socklen_t;
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    match unsafe {
        libc::setsockopt(
            socket.as_fd().as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            len,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn get_option(
    socket: impl AsFd,
    level: libc::c_int,
    name: libc::c_int,
) -> io::Result<libc::c_int> {
    get_words(socket, level, name).map(|[value]| value)
}

fn get_words<const N: usize>(
    socket: impl AsFd,
    level: libc::c_int,
    name: libc::c_int,
) -> io::Result<[libc::c_int; N]> {
    let mut value = [0; N];
    let (fd, mut len) = (
        socket.as_fd().as_raw_fd(),
        size_of_val(&value) as libc::socklen_t,
    );
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    match unsafe { libc::getsockopt(fd, level, name, (&raw mut value).cast(), &raw mut len) } {
        0 => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}

pub use enable_busy_polling as enable_queue_polling; // RENAME-SHIM
pub use enable_gro as join_batches; // RENAME-SHIM
