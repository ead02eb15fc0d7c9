//! The `bpf` system call, for what aya does not offer.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

/// The attach type of a program for an interface.
pub(crate) const BPF_XDP: u32 = 37;

/// Runs a command that makes a descriptor. The kernel takes the fields after `attributes` as zero.
///
/// # Safety
/// `attributes` is the start of that command's `bpf_attr`, and its pointers are valid.
pub(crate) unsafe fn make<T>(command: libc::c_int, attributes: &T) -> io::Result<OwnedFd> {
    let attributes = std::ptr::from_ref(attributes);
    // SAFETY: the kernel reads only the stated size, and the caller vouches for the contents.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call returned a new descriptor that nothing else owns.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
    }
}
