//! Attaching a program to an interface, for no longer than this process lives.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use crate::door::Door;
use crate::syscall::{self, BPF_XDP};
use crate::{Device, Error};

const BPF_LINK_CREATE: libc::c_int = 28;
/// Generic mode is never used: its broadcast copies share one buffer, so cannot be addressed.
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
/// A link that was just closed lives on in a dying process, or in a child that has yet to exec.
const BUSY_FOR: Duration = Duration::from_secs(1);

/// A `bpf_link`. The kernel detaches the program when it closes, after SIGKILL too.
pub struct Attachment {
    _link: OwnedFd,
    _program: Box<dyn Send + Sync>,
}

impl Attachment {
    /// For a program that sends by redirecting frames to the interface.
    pub(crate) fn for_replying(program: Door, name: &str, index: u32) -> Result<Attachment, Error> {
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
                Err(error) => {
                    let device = Device::read(index).unwrap_or_default();
                    return Err(device.explain(name.to_owned(), error));
                }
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
