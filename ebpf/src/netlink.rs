//! One question to the kernel over netlink, and the attributes of its answer.

use std::ffi::CStr;
use std::io;

use rustix::net::netlink::GENERIC;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_LEN: usize = 16;
const REQUEST: u16 = 1;
const ERROR: u16 = 2;
/// The bits of an attribute's type that are not flags.
const TYPE_MASK: u16 = 0x3fff;
/// Far more than the description of one link, which leaves its virtual functions out.
const MAX_ANSWER: usize = 32 << 10;

/// Sends `head` and `attributes` as a message of type `kind`, in the calling thread's network
/// namespace. Returns the answer's body, which starts with a head of the same size.
pub fn ask(
    protocol: Option<Protocol>,
    kind: u16,
    head: &[u8],
    attributes: &[u8],
) -> io::Result<Vec<u8>> {
    let mut message = [&[0; HEADER_LEN], head, attributes].concat();
    let len = message.len() as u32;
    message[..4].copy_from_slice(&len.to_ne_bytes());
    message[4..6].copy_from_slice(&kind.to_ne_bytes());
    message[6..8].copy_from_slice(&REQUEST.to_ne_bytes());

    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::RAW, flags, protocol)?;
    rustix::net::send(&socket, &message, SendFlags::empty())?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = vec![0; MAX_ANSWER];
    let (len, _) = rustix::net::recv(&socket, &mut answer[..], RecvFlags::DONTWAIT)?;
    let body = answer.get(HEADER_LEN..len).unwrap_or_default();
    match body.first_chunk() {
        Some(&code) if answer[4..6] == ERROR.to_ne_bytes() => {
            Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(code)))
        }
        _ if body.len() < head.len() => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(body.to_vec()),
    }
}

/// Asks a family of generic netlink, and returns the attribute `wanted` of its answer.
pub fn ask_family(
    name: &CStr,
    command: u8,
    question: (u16, &[u8]),
    wanted: u16,
) -> Option<Vec<u8>> {
    let get = |family, command, (kind, value), wanted| {
        let head = [command, 1, 0, 0];
        let answer = ask(Some(GENERIC), family, &head, &attribute(kind, value)).ok()?;
        find(&answer[head.len()..], &[wanted]).map(<[u8]>::to_vec)
    };
    let family = get(
        libc::GENL_ID_CTRL as u16,
        libc::CTRL_CMD_GETFAMILY as u8,
        (libc::CTRL_ATTR_FAMILY_NAME as u16, name.to_bytes_with_nul()),
        libc::CTRL_ATTR_FAMILY_ID as u16,
    )?;
    get(
        u16::from_ne_bytes(family.try_into().ok()?),
        command,
        question,
        wanted,
    )
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut bytes = [&len.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// The value at `path`, which names an attribute and then those nested in it.
pub fn find<'a>(attributes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(attributes, |mut rest, &wanted| {
        loop {
            let &[a, b, c, d] = rest.first_chunk()?;
            let len = usize::from(u16::from_ne_bytes([a, b]));
            let value = rest.get(4..len)?;
            if u16::from_ne_bytes([c, d]) & TYPE_MASK == wanted {
                return Some(value);
            }
            rest = rest.get(len.next_multiple_of(4)..)?;
        }
    })
}

pub fn find_bytes<const N: usize>(attributes: &[u8], path: &[u16]) -> Option<[u8; N]> {
    find(attributes, path)?.try_into().ok()
}
