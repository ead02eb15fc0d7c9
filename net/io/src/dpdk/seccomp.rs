//! Keeps DPDK's drivers from changing an interface that is the host's.
//!
//! Starting a port sets its MAC address and flags on the interface, and no option says otherwise.
//! Even the same address does harm: the kernel then forgets the interface's neighbours, permanent
//! ones too, and a bridge or a VLAN stops following the address of the interface below.

use std::{io, panic, thread};

use libc::{BPF_JEQ, BPF_RET, BPF_W};

use super::filter::{jump, load, program, step};

/// Offsets in `struct seccomp_data`: the call's number, and the low half of its second argument.
const NUMBER: u32 = 0;
const REQUEST: u32 = if cfg!(target_endian = "big") { 28 } else { 24 };

/// Runs `work` on a thread where requests to set an interface's MAC address, flags or MTU succeed
/// and do nothing.
pub fn read_only<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let guarded = || ignore_changes().map(|()| work());
        let thread = thread::Builder::new().spawn_scoped(scope, guarded)?;
        thread.join().unwrap_or_else(|it| panic::resume_unwind(it))
    })
}

fn ignore_changes() -> io::Result<()> {
    let equals = |value, yes, no| jump(BPF_JEQ, value, yes, no);
    let steps = [
        load(BPF_W, NUMBER),
        equals(libc::SYS_ioctl as u32, 0, 4),
        load(BPF_W, REQUEST),
        equals(libc::SIOCSIFHWADDR as u32, 3, 0),
        equals(libc::SIOCSIFFLAGS as u32, 2, 0),
        equals(libc::SIOCSIFMTU as u32, 1, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
        // The error's number is 0.
        step(BPF_RET, libc::SECCOMP_RET_ERRNO, 0, 0),
    ];
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    let program = program(&steps);
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the kernel only reads `program` and `steps`. The filter binds this thread alone.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
