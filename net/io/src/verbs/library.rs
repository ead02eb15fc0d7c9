//! Loading libibverbs, and owning what it allocates.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::OnceLock;

use super::Error;
use super::abi::*;

macro_rules! functions {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        fn load() -> Result<Library, String> {
            // SAFETY: the name ends in NUL, and the library is never unloaded.
            let library = found(unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) })?;
            Ok(Library {$(
                // SAFETY: the name ends in NUL, and the header gives the function this type.
                $name: unsafe {
                    let name = concat!(stringify!($name), "\0");
                    std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                        found(libc::dlsym(library, name.as_ptr().cast()))?,
                    )
                },
            )*})
        }
    };
}

functions! {
    ibv_get_device_list: fn(*mut c_int) -> *mut *mut IbvDevice;
    ibv_free_device_list: fn(*mut *mut IbvDevice);
    ibv_get_device_name: fn(*mut IbvDevice) -> *const c_char;
    ibv_open_device: fn(*mut IbvDevice) -> *mut Context;
    ibv_close_device: fn(*mut Context) -> c_int;
    _ibv_query_gid_table: fn(*mut Context, *mut GidEntry, usize, u32, usize) -> isize;
    ibv_query_port: fn(*mut Context, u8, *mut PortAttr) -> c_int;
    ibv_alloc_pd: fn(*mut Context) -> *mut Pd;
    ibv_dealloc_pd: fn(*mut Pd) -> c_int;
    ibv_reg_mr: fn(*mut Pd, *mut c_void, usize, c_int) -> *mut Mr;
    ibv_dereg_mr: fn(*mut Mr) -> c_int;
    ibv_create_comp_channel: fn(*mut Context) -> *mut CompChannel;
    ibv_destroy_comp_channel: fn(*mut CompChannel) -> c_int;
    ibv_create_cq: fn(*mut Context, c_int, *mut c_void, *mut CompChannel, c_int) -> *mut Cq;
    ibv_destroy_cq: fn(*mut Cq) -> c_int;
    ibv_get_cq_event: fn(*mut CompChannel, *mut *mut Cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events: fn(*mut Cq, c_uint);
    ibv_create_qp: fn(*mut Pd, *mut QpInitAttr) -> *mut Qp;
    ibv_modify_qp: fn(*mut Qp, *mut QpAttr, c_int) -> c_int;
    ibv_destroy_qp: fn(*mut Qp) -> c_int;
    ibv_wc_status_str: fn(u32) -> *const c_char;
}

impl Library {
    pub fn get() -> Result<&'static Library, Error> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let loaded = LOADED.get_or_init(load).as_ref();
        loaded.map_err(|cause| Error::NoLibrary(cause.clone()))
    }
}

/// Takes what `dlopen` or `dlsym` has just returned.
fn found(pointer: *mut c_void) -> Result<*mut c_void, String> {
    match pointer.is_null() {
        // SAFETY: `dlerror` gives a string after either call has failed.
        true => Err(unsafe { text(libc::dlerror()) }),
        false => Ok(pointer),
    }
}

/// # Safety
/// `string` points at bytes that end in NUL.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}

/// For the calls that return an error number. A few providers negate it.
#[inline]
pub fn succeeded(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(status.abs())),
    }
}

/// An object of the library. Whoever holds several drops each before those it was made from.
pub struct Owned<T> {
    object: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
    process: u32,
}

// SAFETY: libibverbs lets any thread use any object.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `object` has just been returned by the call that `destroy` undoes.
    pub unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Owned<T>> {
        Ok(Owned {
            object: NonNull::new(object).ok_or_else(io::Error::last_os_error)?,
            destroy,
            process: std::process::id(),
        })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    /// For the fields that the library sets once.
    pub fn fields(&self) -> &T {
        // SAFETY: the object lives until the drop, and `abi` declares no field that changes.
        unsafe { self.object.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // A forked child shares the device's descriptor, so it would destroy its parent's object.
        if std::process::id() == self.process {
            // SAFETY: as promised to `new`, and nothing uses the object again.
            unsafe { (self.destroy)(self.as_ptr()) };
        }
    }
}
