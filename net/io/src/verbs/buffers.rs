//! Registered memory, cut into buffers of one size.

use std::io;
use std::ptr::null_mut;

use super::Error;
use super::abi::{IBV_ACCESS_LOCAL_WRITE, Mr, Pd, Sge};
use super::library::{Library, Owned};

const CACHE_LINE: usize = 64;

pub struct Buffers {
    region: Owned<Mr>,
    pages: Pages,
    size: usize,
    stride: usize,
    count: usize,
}

impl Buffers {
    /// No peer may read or write them: they only take what is sent to a posted receive.
    pub fn register(
        library: &Library,
        domain: &Owned<Pd>,
        size: usize,
        count: usize,
    ) -> Result<Buffers, Error> {
        let stride = size.next_multiple_of(CACHE_LINE);
        let len = stride.saturating_mul(count);
        let pages = Pages::map(len).map_err(Error::during("allocate buffers"))?;
        // SAFETY: the pages are mapped, and outlive the region.
        let region = unsafe {
            let start = pages.start.cast();
            let region = (library.ibv_reg_mr)(domain.as_ptr(), start, len, IBV_ACCESS_LOCAL_WRITE);
            Owned::new(region, library.ibv_dereg_mr)
        };
        Ok(Buffers {
            region: region.map_err(Error::pinning("register memory with the RDMA device"))?,
            pages,
            size,
            stride,
            count,
        })
    }

    /// The whole of a buffer, as the device is told of it.
    pub fn element(&self, index: usize) -> Sge {
        Sge {
            addr: self.start(index) as u64,
            length: self.size as u32,
            lkey: self.region.fields().lkey,
        }
    }

    /// # Safety
    /// No work request that the device has yet to complete names this buffer.
    #[inline]
    pub unsafe fn get(&mut self, index: usize) -> &mut [u8] {
        // SAFETY: the buffer lies in our pages, and the caller vouches for the device.
        unsafe { std::slice::from_raw_parts_mut(self.start(index), self.size) }
    }

    #[inline]
    fn start(&self, index: usize) -> *mut u8 {
        assert!(index < self.count);
        self.pages.start.wrapping_add(index * self.stride)
    }
}

struct Pages {
    start: *mut u8,
    len: usize,
    process: u32,
}

// SAFETY: nothing else points at the pages.
unsafe impl Send for Pages {}

impl Pages {
    fn map(len: usize) -> io::Result<Pages> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping overlaps nothing.
        let start = unsafe { libc::mmap(null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let pages = Pages {
            start: start.cast(),
            len,
            process: std::process::id(),
        };
        // Before Linux 5.9, a write after a fork would move a page away from under the device.
        // SAFETY: the range is our mapping.
        match unsafe { libc::madvise(start, len, libc::MADV_DONTFORK) } {
            0 => Ok(pages),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // A forked child has no such pages, and may have mapped others there.
        if std::process::id() == self.process {
            // SAFETY: the range is our mapping, and nothing borrows it.
            unsafe { libc::munmap(self.start.cast(), self.len) };
        }
    }
}
