//! Questions to the kernel over netlink, and the attributes of its answers.

pub(crate) mod device;

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::netlink::GENERIC;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_LEN: usize = 16;
const REQUEST: u16 = libc::NLM_F_REQUEST as u16;
const ERROR: u16 = libc::NLMSG_ERROR as u16;
const DONE: u16 = libc::NLMSG_DONE as u16;
/// The bits of an attribute's type that are not flags.
const TYPE_MASK: u16 = 0x3fff;
/// The most that the kernel puts in one part of a dump. It is far more than the description of
/// one link, which leaves its virtual functions out.
const MAX_ANSWER: usize = 32 << 10;
/// How often a dump starts again because what it lists has changed meanwhile.
const DUMP_TRIES: usize = 8;

/// Within an error, after its code and the header of the request.
const ERROR_TEXT: u16 = 1;
static ON: i32 = 1;

/// One message of an answer.
struct Message {
    kind: u16,
    flags: u16,
    body: Vec<u8>,
}

/// Sends a message of type `kind`, in the calling thread's network namespace.
fn send(
    protocol: Option<Protocol>,
    kind: u16,
    flags: u16,
    body: [&[u8]; 2],
) -> io::Result<OwnedFd> {
    let mut message = [&[0; HEADER_LEN], body[0], body[1]].concat();
    let len = message.len() as u32;
    message[..4].copy_from_slice(&len.to_ne_bytes());
    message[4..6].copy_from_slice(&kind.to_ne_bytes());
    message[6..8].copy_from_slice(&(REQUEST | flags).to_ne_bytes());

    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let socket = rustix::net::socket_with(family, SocketType::RAW, flags, protocol)?;
    for option in [libc::NETLINK_EXT_ACK, libc::NETLINK_CAP_ACK] {
        let (on, descriptor) = (&raw const ON, socket.as_raw_fd());
        // SAFETY: the pointer and length describe a static integer.
        unsafe { libc::setsockopt(descriptor, libc::SOL_NETLINK, option, on.cast(), 4) };
    }
    rustix::net::send(&socket, &message, SendFlags::empty())?;
    Ok(socket)
}

/// The kernel makes each part of its answer before the call that asks for it returns.
fn receive(socket: &OwnedFd) -> io::Result<Vec<Message>> {
    let mut answer = vec![0; MAX_ANSWER];
    let (len, _) = rustix::net::recv(socket, &mut answer[..], RecvFlags::DONTWAIT)?;
    let (mut rest, mut messages) = (&answer[..len], Vec::new());
    while let Some(&[a, b, c, d, e, f, g, h]) = rest.first_chunk() {
        let len = u32::from_ne_bytes([a, b, c, d]) as usize;
        let body = rest
            .get(HEADER_LEN..len)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let (kind, flags) = (u16::from_ne_bytes([e, f]), u16::from_ne_bytes([g, h]));
        if let (ERROR, Some((&code, details))) = (kind, body.split_first_chunk())
            && code != [0; 4]
        {
            return Err(refusal(-i32::from_ne_bytes(code), details));
        }
        let body = body.to_vec();
        messages.push(Message { kind, flags, body });
        rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(messages)
}

/// It holds the kernel's own words, if there are any.
fn refusal(code: i32, details: &[u8]) -> io::Error {
    let error = io::Error::from_raw_os_error(code);
    match find(details.get(HEADER_LEN..).unwrap_or_default(), &[ERROR_TEXT]) {
        Some(text) => io::Error::new(
            error.kind(),
            String::from_utf8_lossy(text).replace('\0', ""),
        ),
        None => error,
    }
}

/// Asks for a change to a link.
pub fn request(kind: u16, head: &[u8], attributes: &[u8]) -> io::Result<()> {
    receive(&send(
        None,
        kind,
        libc::NLM_F_ACK as u16,
        [head, attributes],
    )?)
    .map(drop)
}

/// Returns the answer's body, which starts with a head of the same size as `head`.
pub fn ask(
    protocol: Option<Protocol>,
    kind: u16,
    head: &[u8],
    attributes: &[u8],
) -> io::Result<Vec<u8>> {
    let answer = receive(&send(protocol, kind, 0, [head, attributes])?)?.pop();
    let body = answer.map(|it| it.body).filter(|it| it.len() >= head.len());
    body.ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// The same for a question with an answer for each of many things.
pub fn dump(kind: u16, head: &[u8], attributes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    for _ in 0..DUMP_TRIES {
        let socket = send(None, kind, libc::NLM_F_DUMP as u16, [head, attributes])?;
        let mut messages = Vec::<Message>::new();
        while messages.last().is_none_or(|last| last.kind != DONE) {
            messages.extend(receive(&socket)?);
        }
        if messages
            .iter()
            .all(|it| it.flags & libc::NLM_F_DUMP_INTR as u16 == 0)
        {
            messages.retain(|it| it.kind != DONE && it.body.len() >= head.len());
            return Ok(messages.into_iter().map(|it| it.body).collect());
        }
    }
    Err(io::ErrorKind::Interrupted.into())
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

/// The type and the value of each attribute in `bytes`.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(4..len)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & TYPE_MASK, value))
    })
}

/// The value at `path`, which names an attribute and then those nested in it.
pub fn find<'a>(bytes: &'a [u8], path: &[u16]) -> Option<&'a [u8]> {
    path.iter().try_fold(bytes, |within, &wanted| {
        attributes(within).find_map(|(kind, value)| (kind == wanted).then_some(value))
    })
}

pub fn find_bytes<const N: usize>(attributes: &[u8], path: &[u16]) -> Option<[u8; N]> {
    find(attributes, path)?.try_into().ok()
}
