//! Attaching a program to an interface, for no longer than this process lives.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use netlink_packet_route::link::{LinkAttribute, LinkMessage, LinkXdp};

use crate::dispatcher::Dispatcher;
use crate::syscall::{self, BPF_XDP};
use crate::{Device, Error, netlink};

const BPF_LINK_CREATE: libc::c_int = 28;
/// Generic mode is never used: its broadcast copies share one buffer, so cannot be addressed.
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
const XDP_FLAGS_UPDATE_IF_NOEXIST: u32 = 1;
/// A link that was just closed lives on in a dying process, or in a child that has yet to exec.
const BUSY_FOR: Duration = Duration::from_secs(1);

/// A `bpf_link`. The kernel detaches the program when it closes, after SIGKILL too.
pub struct Attachment {
    _link: OwnedFd,
    _program: Box<dyn Send + Sync>,
}

impl Attachment {
    /// For a program that sends by redirecting frames to the interface.
    pub(crate) fn for_replying(
        program: Dispatcher,
        name: &str,
        index: u32,
    ) -> Result<Attachment, Error> {
        let attachment = Attachment::new(program, name, index)?;
        // Most drivers make their queues for that only once a program is attached.
        match Device::read(index).is_ok_and(|device| device.drops_redirects()) {
            true => Err(Error::NoRedirects {
                interface: name.to_owned(),
            }),
            false => Ok(attachment),
        }
    }

    pub(crate) fn new(
        program: impl AsFd + Send + Sync + 'static,
        name: &str,
        index: u32,
    ) -> Result<Attachment, Error> {
        let start = Instant::now();
        loop {
            match link(&program, index) {
                Ok(_link) => {
                    return Ok(Attachment {
                        _link,
                        _program: Box::new(program),
                    });
                }
                Err(error)
                    if error.kind() == io::ErrorKind::ResourceBusy
                        && start.elapsed() < BUSY_FOR =>
                {
                    std::thread::sleep(BUSY_FOR / 50);
                }
                Err(error) => return Err(explain(program, name.to_owned(), index, error)),
            }
        }
    }
}

/// Makes the system call itself, because aya answers `EINVAL` by attaching over netlink, and that
/// attachment outlives the process.
fn link(program: impl AsFd, interface: u32) -> io::Result<OwnedFd> {
    let attributes = [
        program.as_fd().as_raw_fd() as u32,
        interface,
        BPF_XDP,
        XDP_FLAGS_DRV_MODE,
    ];
    // SAFETY: this is the start of `bpf_attr.link_create`, which has no pointers.
    unsafe { syscall::make(BPF_LINK_CREATE, &attributes) }
}

/// Why the kernel answered an attempt to attach with `source`.
fn explain(program: impl AsFd, interface: String, index: u32, source: io::Error) -> Error {
    let device = Device::read(index).unwrap_or_default();
    match source.raw_os_error().unwrap_or(0) {
        libc::EPERM => Error::NoPrivilege,
        libc::EBUSY | libc::EEXIST => Error::Occupied {
            interface,
            program: device.program,
        },
        _ => match driver_message(program, index) {
            Some(reason) if reason.contains("does not support XDP in native mode") => {
                Error::NoNativeXdp { interface }
            }
            reason => Error::Attach {
                interface,
                source,
                reason,
            },
        },
    }
}

/// Only netlink passes a driver's reason on, so this tries that way too, and undoes a success.
fn driver_message(program: impl AsFd, index: u32) -> Option<String> {
    let set = |descriptor: i32, flags: u32| {
        let flags = LinkXdp::Flags(flags | XDP_FLAGS_DRV_MODE);
        let mut message = LinkMessage::default();
        message.header.index = index;
        message.attributes = vec![LinkAttribute::Xdp(vec![LinkXdp::Fd(descriptor), flags])];
        netlink::request(libc::RTM_SETLINK, &message)
    };
    let outcome = set(program.as_fd().as_raw_fd(), XDP_FLAGS_UPDATE_IF_NOEXIST);
    let refusal = outcome.and_then(|_| set(-1, 0)).err()?;
    refusal.get_ref().map(ToString::to_string)
}
