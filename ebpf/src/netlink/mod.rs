//! Netlink requests, in the calling thread's network namespace.
//!
//! Replies are parsed one attribute at a time, and only those that are needed. The library's parser
//! of whole messages fails on any attribute that another kernel sizes differently.

pub(crate) mod address;
pub(crate) mod device;

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_packet_core::{
    DefaultNla, Emitable, ErrorBuffer, NLA_HEADER_SIZE, NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR,
    NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NetlinkHeader, NlaBuffer, NlasIterator,
    Parseable, parse_string, parse_u16,
};
use rustix::net::netlink::GENERIC;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The most that the kernel puts in one part of a dump. It is far more than the description of
/// one link, which leaves its virtual functions out.
const MAX_REPLY: usize = 32 << 10;
/// How often a dump starts again because what it lists has changed meanwhile.
const DUMP_TRIES: usize = 8;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// With no `protocol` it is for rtnetlink.
pub fn socket(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::RAW, flags, protocol)?;
    for option in [libc::NETLINK_EXT_ACK, libc::NETLINK_CAP_ACK] {
        let (on, fd) = (std::ptr::from_ref(&1_i32), socket.as_raw_fd());
        // SAFETY: the pointer and length describe a constant integer.
        unsafe { libc::setsockopt(fd, libc::SOL_NETLINK, option, on.cast(), 4) };
    }
    Ok(socket)
}

/// Sends one message, and returns the payload of each reply.
fn exchange(socket: OwnedFd, kind: u16, flags: u16, payload: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let mut header = NetlinkHeader::default();
    header.length = (header.buffer_len() + payload.len()) as u32;
    (header.message_type, header.flags) = (kind, NLM_F_REQUEST | flags);
    let request = [&emit(&header), payload].concat();
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let (mut buffer, mut replies) = (vec![0; MAX_REPLY], Vec::new());
    loop {
        // The kernel makes each part of its reply before the call that asks for it returns.
        let (len, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
            match message.message_type() {
                _ if message.flags() & NLM_F_DUMP_INTR != 0 => {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                NLMSG_ERROR => return check_ack(message.payload()).map(|()| replies),
                NLMSG_DONE => return Ok(replies),
                _ => replies.push(message.payload().to_vec()),
            }
            let len = (message.length() as usize).next_multiple_of(4);
            rest = rest.get(len..).unwrap_or_default();
        }
    }
}

/// The error holds the kernel's message, if there is one.
fn check_ack(payload: &[u8]) -> io::Result<()> {
    let ack = ErrorBuffer::new_checked(payload).map_err(io::Error::other)?;
    let Some(code) = ack.code() else {
        return Ok(());
    };
    let error = io::Error::from_raw_os_error(-code.get());
    // The attributes follow a copy of the request's header.
    let attributes = ack.payload().get(NetlinkHeader::default().buffer_len()..);
    let message = attributes.and_then(|it| parse_string(find(it, &[NLMSGERR_ATTR_MSG])?).ok());
    Err(match message {
        Some(message) => io::Error::new(error.kind(), message),
        None => error,
    })
}

/// An rtnetlink request about one object. Returns the reply's payload, which may be empty.
pub(crate) fn request(kind: u16, message: &impl Emitable) -> io::Result<Vec<u8>> {
    Ok(exchange(socket(None)?, kind, NLM_F_ACK, &emit(message))?.concat())
}

/// The same about all objects of a kind.
fn dump(kind: u16, message: &impl Emitable) -> io::Result<Vec<Vec<u8>>> {
    for _ in 0..DUMP_TRIES {
        match exchange(socket(None)?, kind, NLM_F_DUMP, &emit(message)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// Sends a command with one attribute to a family of generic netlink. Returns the reply's attributes.
pub fn generic(family: &CStr, command: u8, attribute: &[u8]) -> Option<Vec<u8>> {
    let get = |family, command, attribute: &[u8]| {
        let header = [command, 1, 0, 0];
        let (socket, payload) = (socket(Some(GENERIC)).ok()?, [&header, attribute].concat());
        let reply = exchange(socket, family, NLM_F_ACK, &payload).ok()?.pop()?;
        reply.get(header.len()..).map(<[u8]>::to_vec)
    };
    let name = self::attribute(libc::CTRL_ATTR_FAMILY_NAME as _, family.to_bytes_with_nul());
    let found = get(
        libc::GENL_ID_CTRL as _,
        libc::CTRL_CMD_GETFAMILY as _,
        &name,
    )?;
    let id = parse_u16(find(&found, &[libc::CTRL_ATTR_FAMILY_ID as _])?).ok()?;
    get(id, command, attribute)
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    emit(&DefaultNla::new(kind, value.to_vec()))
}

fn emit(item: &impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; item.buffer_len()];
    item.emit(&mut bytes);
    bytes
}

/// The value at `path`, which names an attribute and then those nested in it.
pub fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |within, &kind| {
        let nla = (NlasIterator::new(within).flatten()).find(|nla| nla.kind() == kind)?;
        Some(&nla.into_inner()[NLA_HEADER_SIZE..nla.length().into()])
    })
}

/// Those of `attributes` that the library can parse.
fn parse_each<'a, T: Parseable<NlaBuffer<&'a [u8]>>>(attributes: Option<&'a [u8]>) -> Vec<T> {
    let each = NlasIterator::new(attributes.unwrap_or_default()).flatten();
    each.filter_map(|nla| T::parse(&nla).ok()).collect()
}
