//! One question to the kernel over netlink, and the attributes of its answer.

use std::io;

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
    attributes: &[(u16, &[u8])],
) -> io::Result<Vec<u8>> {
    let mut message = [&[0; HEADER_LEN], head].concat();
    for (kind, value) in attributes {
        message.extend((4 + value.len() as u16).to_ne_bytes());
        message.extend(kind.to_ne_bytes());
        message.extend(*value);
        message.resize(message.len().next_multiple_of(4), 0);
    }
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
