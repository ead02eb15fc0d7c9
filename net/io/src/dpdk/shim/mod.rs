//! Loading `shim.c`, and with it DPDK, at run time. The shim is embedded in this crate, so one
//! file is all there is to install, and nothing links DPDK.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, memfd_create};

use super::error::Error;

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// The most frames that one call takes or gives.
pub const BURST: usize = 32;

/// A buffer that we own, until it is sent or released.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    mbuf: *mut c_void,
    pub bytes: *mut u8,
    pub len: usize,
}

impl Frame {
    pub const NONE: Frame = Frame {
        mbuf: null_mut(),
        bytes: null_mut(),
        len: 0,
    };
}

// SAFETY: a frame is the only way to its buffer, which any thread may use or return.
unsafe impl Send for Frame {}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Mempool(*mut c_void);

// SAFETY: DPDK's pools are made for many producers and consumers.
unsafe impl Send for Mempool {}
// SAFETY: as above.
unsafe impl Sync for Mempool {}

#[repr(C)]
pub struct DevInfo {
    pub name: [u8; 64],
    pub driver: [u8; 64],
    pub interface: u32,
    pub node: i32,
    pub max_queues: u16,
    pub max_mtu: u16,
    pub mac: [u8; 6],
    pub has_rss: u8,
    pub is_named: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PortSetup {
    pub queues: u16,
    pub mtu: u16,
    pub sets_mtu: bool,
    pub promiscuous: bool,
    pub all_multicast: bool,
    pub vlan: u16,
    pub receive_ring: u16,
    pub send_ring: u16,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct PortStats {
    pub missed: u64,
    pub receive_errors: u64,
    pub no_buffer: u64,
    pub send_errors: u64,
}

pub type Log = unsafe extern "C" fn(is_problem: c_int, text: *const u8, len: usize);

/// The functions of `shim.c`, in the order of its table.
#[repr(C)]
pub struct Shim {
    pub version: extern "C" fn() -> *const c_char,
    pub init: unsafe extern "C" fn(c_int, *mut *mut c_char, Log) -> c_int,
    pub runtime_folder: extern "C" fn() -> *const c_char,
    pub driver_folder: extern "C" fn() -> *const c_char,
    pub has_huge_pages: extern "C" fn() -> c_int,
    pub list_cpus: unsafe extern "C" fn(*mut u32, usize) -> usize,
    pub list_ports: unsafe extern "C" fn(*mut u16, usize) -> usize,
    pub plug: unsafe extern "C" fn(*const c_char, *const c_char) -> c_int,
    pub unplug: unsafe extern "C" fn(*const c_char),
    pub probe_again: unsafe extern "C" fn(*const c_char) -> c_int,
    pub describe: unsafe extern "C" fn(u16, &mut DevInfo) -> c_int,
    pub isolate: unsafe extern "C" fn(u16) -> c_int,
    pub configure: unsafe extern "C" fn(u16, &mut PortSetup) -> c_int,
    pub make_pool: unsafe extern "C" fn(*const c_char, u32, u32, u16, c_int, &mut Mempool) -> c_int,
    pub start: unsafe extern "C" fn(u16, &mut PortSetup, Mempool) -> c_int,
    pub take_flow: unsafe extern "C" fn(u16, u16, u32, u16) -> c_int,
    pub close: unsafe extern "C" fn(u16),
    pub free_pool: unsafe extern "C" fn(Mempool),
    pub link_speed: unsafe extern "C" fn(u16) -> u32,
    pub read_stats: unsafe extern "C" fn(u16, &mut PortStats) -> c_int,
    pub packet_socket: unsafe extern "C" fn(u16, u16) -> c_int,
    pub bypass_send_ring: unsafe extern "C" fn(u16, u32) -> c_int,
    pub enter_thread: unsafe extern "C" fn() -> c_int,
    pub leave_thread: unsafe extern "C" fn(),
    pub adopt_pool: unsafe extern "C" fn(Mempool, &mut u32),
    pub receive: unsafe extern "C" fn(u16, u16, &mut [Frame; BURST]) -> usize,
    pub allocate: unsafe extern "C" fn(Mempool, *mut Frame, usize) -> usize,
    pub release: unsafe extern "C" fn(*const Frame, usize),
    pub send: unsafe extern "C" fn(u16, u16, *const Frame, usize) -> usize,
    pub offer: unsafe extern "C" fn(u16, u16, *const Frame, usize) -> usize,
}

impl Shim {
    pub fn get() -> Result<&'static Shim, Error> {
        static LOADED: OnceLock<Result<&'static Shim, String>> = OnceLock::new();
        if OBJECT.is_empty() {
            return Err(Error::NotBuilt);
        }
        LOADED.get_or_init(load).clone().map_err(Error::NotLoaded)
    }
}

fn load() -> Result<&'static Shim, String> {
    let file = in_memory().map_err(|error| error.to_string())?;
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd())).expect("it has no NUL");
    // The loader knows the object by this path, so no later file may have the number.
    std::mem::forget(file);
    // SAFETY: the strings end in NUL. The object is our shim, whose table has the layout of
    // `Shim` and is never unloaded. `dlerror` gives a string after either call has failed.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL);
        let table = (!library.is_null()).then(|| libc::dlsym(library, c"wiresum_shim".as_ptr()));
        let shim = table.and_then(|table| table.cast::<Shim>().as_ref());
        shim.ok_or_else(|| text(libc::dlerror()))
    }
}

fn in_memory() -> std::io::Result<File> {
    // Kernels before 6.3 do not know the second flag; later ones may be set to demand it.
    let create = |flags| memfd_create("wiresum-dpdk", MemfdFlags::CLOEXEC | flags);
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    file.write_all(OBJECT)?;
    Ok(file)
}

/// # Safety
/// `string` points at bytes that end in NUL.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}
