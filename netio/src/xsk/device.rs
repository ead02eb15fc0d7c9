//! What AF_XDP must know about an interface.

use std::io;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};

use crate::Interface;
use crate::error::{During, Error};

const ETHTOOL_GCHANNELS: u32 = 0x3c;
/// Places in `struct ethtool_channels`, which is nine words.
const RX_COUNT: usize = 5;
const COMBINED_COUNT: usize = 8;

/// Most NICs count their queues as combined, and veth as receive queues. A driver that does not
/// say has one.
pub fn receive_queues(interface: &Interface) -> u32 {
    let mut channels = [0; 9];
    channels[0] = ETHTOOL_GCHANNELS;
    // SAFETY: for this command the kernel reads and writes nine words at the pointer.
    let answer = unsafe { ask(interface, libc::SIOCETHTOOL, (&raw mut channels).cast()) };
    answer.map_or(1, |_| {
        (channels[RX_COUNT] + channels[COMBINED_COUNT]).max(1)
    })
}

pub fn mtu(interface: &Interface) -> Result<usize, Error> {
    // SAFETY: this request uses no pointer, and answers in that field.
    let mtu = unsafe {
        ask(interface, libc::SIOCGIFMTU, std::ptr::null_mut()).map(|it| it.ifr_ifru.ifru_mtu)
    };
    Ok(mtu.during("read the MTU")? as usize)
}

/// # Safety
/// `request` must take an `ifreq`, and `data` be valid for whatever it does with it.
pub unsafe fn ask(
    interface: &Interface,
    request: libc::c_ulong,
    data: *mut libc::c_char,
) -> io::Result<libc::ifreq> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut query: libc::ifreq = unsafe { std::mem::zeroed() };
    let name = interface.name.bytes().take(libc::IFNAMSIZ - 1);
    for (place, byte) in query.ifr_name.iter_mut().zip(name) {
        *place = byte as libc::c_char;
    }
    query.ifr_ifru.ifru_data = data;
    // SAFETY: `query` outlives the call and its name ends in a zero; the caller answers for the rest.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request as _, &raw mut query) } {
        0 => Ok(query),
        _ => Err(io::Error::last_os_error()),
    }
}
