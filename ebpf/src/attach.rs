//! Attaching a program to an interface, for no longer than this process lives.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use aya::programs::ProgramFd;

use crate::{Device, Error};

const BPF_LINK_CREATE: libc::c_int = 28;
const BPF_XDP: u32 = 37;
/// Generic mode is never used: its broadcast copies share one buffer, so cannot be addressed.
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
/// A link that was just closed lives on in a dying process, or in a child that has yet to exec.
const BUSY_FOR: Duration = Duration::from_secs(1);

/// A `bpf_link`. The kernel detaches the program when it closes, after SIGKILL too.
pub struct Attachment(#[expect(dead_code, reason = "held only to be closed")] OwnedFd);

impl Attachment {
    pub(crate) fn new(program: &ProgramFd, name: &str, index: u32) -> Result<Attachment, Error> {
        let start = Instant::now();
        loop {
            match link(program, index) {
                Ok(link) => return Ok(Attachment(link)),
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
fn link(program: &ProgramFd, interface: u32) -> io::Result<OwnedFd> {
    let attributes = [
        program.as_fd().as_raw_fd() as u32,
        interface,
        BPF_XDP,
        XDP_FLAGS_DRV_MODE,
    ];
    // SAFETY: `attributes` is the start of `bpf_attr.link_create` and outlives the call. The
    // kernel reads only the stated size, and takes the fields after it as zero.
    let fd = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_LINK_CREATE,
            attributes.as_ptr(),
            size_of_val(&attributes),
        )
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call returned a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
