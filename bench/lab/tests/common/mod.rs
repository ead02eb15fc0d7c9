use std::net::UdpSocket;
use std::os::fd::AsRawFd;

/// Makes each send a batch of datagrams, which crosses a plain veth as one packet.
pub fn send_in_segments(socket: &UdpSocket, bytes: libc::c_int) {
    let (value, length) = ((&raw const bytes).cast(), size_of_val(&bytes) as _);
    let (level, option) = (libc::SOL_UDP, libc::UDP_SEGMENT);
    // SAFETY: the pointer and length are those of a live `c_int`, which the option takes.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, length) };
    assert_eq!(status, 0);
}
