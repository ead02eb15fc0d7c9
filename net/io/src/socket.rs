//! Socket options and ioctls, and the settings that all our UDP sockets share.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libc::c_int;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};
use wiresum_protocol::wire::ecn;

/// Asked for in each direction. Without privileges `net.core.rmem_max` may allow less.
const BUFFER_BYTES: usize = 8 << 20;
/// A queued datagram costs the kernel up to this many times its length.
const BUFFER_OVERHEAD: usize = 3;

/// A socket that never blocks and never fragments.
pub fn bind(address: SocketAddrV4) -> io::Result<UdpSocket> {
    prepare(UdpSocket::bind(address)?)
}

/// Another such socket on the address of `first`. As that was bound before it was shared, a second
/// switch on the same port is still refused.
pub fn bind_beside(first: &UdpSocket) -> io::Result<UdpSocket> {
    let socket = control_socket()?;
    sockopt::set_socket_reuseport(first, true)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    rustix::net::bind(&socket, &first.local_addr()?)?;
    prepare(socket.into())
}

fn prepare(socket: UdpSocket) -> io::Result<UdpSocket> {
    socket.set_nonblocking(true)?;
    // Sets "don't fragment" but ignores the path MTU: ranks probe the path themselves when they join.
    sockopt::set_ip_mtu_discover(&socket, sockopt::Ipv4PathMtuDiscovery::PROBE)?;
    sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
        .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES))?;
    enlarge_send_buffer(&socket, BUFFER_BYTES)?;
    Ok(socket)
}

/// It gets as much of `bytes` as the process may ask for.
pub fn enlarge_send_buffer(socket: impl AsFd, bytes: usize) -> rustix::io::Result<()> {
    sockopt::set_socket_send_buffer_size_force(&socket, bytes)
        .or_else(|_| sockopt::set_socket_send_buffer_size(&socket, bytes))
}

/// Lets queues mark what it sends, and asks for the marks on what it receives.
pub fn enable_ecn(socket: &UdpSocket) -> io::Result<()> {
    sockopt::set_ip_recvtos(socket, true)?;
    Ok(sockopt::set_ip_tos(socket, ecn::CAPABLE)?)
}

/// Makes reads without `MSG_DONTWAIT` poll the queue that the last datagram came from, and then
/// give up. The reader's core then does the work of
/// receiving, with no interrupt. It fails where there is no such queue, as on loopback.
pub fn enable_busy_polling(socket: &UdpSocket) -> io::Result<()> {
    const MICROSECONDS: c_int = 50;
    if get_option(socket, libc::SOL_SOCKET, libc::SO_INCOMING_NAPI_ID)? == [0] {
        return Err(io::ErrorKind::Unsupported.into());
    }
    set_option(socket, libc::SOL_SOCKET, libc::SO_BUSY_POLL, MICROSECONDS)?;
    // Any positive timeout would sleep for a scheduler tick, long past a rank's timers. The kernel
    // takes a negative one as none at all, and logs that for the first ten sockets after a boot.
    let never_sleeps = libc::timeval {
        tv_sec: -1,
        tv_usec: 0,
    };
    set_option(socket, libc::SOL_SOCKET, libc::SO_RCVTIMEO, never_sleeps)?;
    socket.set_nonblocking(false)
}

/// Asks the kernel not to segment the batches that arrive, and to coalesce datagrams into batches.
/// One that cannot do so delivers them singly.
pub fn set_gro(socket: &UdpSocket, on: bool) {
    let _ = set_option(socket, libc::SOL_UDP, libc::UDP_GRO, c_int::from(on));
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
    get_option::<{ SK_MEMINFO_DROPS + 1 }>(socket, libc::SOL_SOCKET, libc::SO_MEMINFO)
        .map(|counts| counts[SK_MEMINFO_DROPS])
}

/// Reads what `IP_RECVERR` has queued, which would keep the socket ready. After an ICMP error the
/// kernel fails another call for as long as some are left.
#[cold]
pub fn discard_errors(socket: &UdpSocket) {
    const MOST: usize = 256;
    let flags = RecvFlags::ERRQUEUE | RecvFlags::DONTWAIT;
    let read = || rustix::net::recv(socket, &mut [0; 0], flags);
    (0..MOST).take_while(|_| read().is_ok()).count();
}

/// `T` is the option's C type.
pub fn set_option<T>(socket: impl AsFd, level: c_int, name: c_int, value: T) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as _);
    // SAFETY: the pointer and length describe `value`, which the kernel only reads.
    check(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), len) })
}

/// An option that is `N` 32-bit words long.
pub fn get_option<const N: usize>(
    fd: impl AsFd,
    level: c_int,
    name: c_int,
) -> io::Result<[u32; N]> {
    let mut value = [0; N];
    let (fd, mut len) = (fd.as_fd().as_raw_fd(), size_of_val(&value) as _);
    // SAFETY: the pointer and length describe `value`, which outlives the call.
    check(unsafe { libc::getsockopt(fd, level, name, (&raw mut value).cast(), &raw mut len) })?;
    Ok(value)
}

/// A socket through which to ask about the interfaces of this thread's network namespace.
pub fn control_socket() -> rustix::io::Result<OwnedFd> {
    let (family, flags) = (AddressFamily::INET, SocketFlags::CLOEXEC);
    rustix::net::socket_with(family, SocketType::DGRAM, flags, None)
}

/// # Safety
/// `request` must take an `ifreq`, and `data` be valid for whatever it does with it.
pub unsafe fn ioctl(
    interface: &str,
    request: libc::c_ulong,
    data: *mut libc::c_char,
) -> io::Result<libc::ifreq> {
    // SAFETY: all zeros is a valid `ifreq`.
    let (socket, mut query) = (control_socket()?, unsafe {
        std::mem::zeroed::<libc::ifreq>()
    });
    let name = interface.bytes().take(libc::IFNAMSIZ - 1);
    for (to, byte) in query.ifr_name.iter_mut().zip(name) {
        *to = byte as libc::c_char;
    }
    query.ifr_ifru.ifru_data = data;
    // SAFETY: `query` outlives the call and its name ends in a zero; the caller answers for the rest.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &raw mut query) })?;
    Ok(query)
}

fn check(result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
