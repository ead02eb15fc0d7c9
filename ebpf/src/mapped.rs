//! Reading a whole array through a mapping, where a system call for each value would be too slow.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use aya::maps::{Array, IterableMap, MapData};

/// Of an array that is `ALIGNED`, whose values are multiples of 8 bytes. Programs may be changing it.
pub fn read_all<T: aya::Pod>(array: &Array<MapData, T>) -> io::Result<Vec<T>> {
    let (count, map) = (array.len() as usize, array.map().fd().as_fd().as_raw_fd());
    let (len, anywhere) = (count * size_of::<T>(), std::ptr::null_mut());
    // SAFETY: the new mapping holds `count` values, of which any bits are valid, and is only read.
    unsafe {
        let start = libc::mmap(anywhere, len, libc::PROT_READ, libc::MAP_SHARED, map, 0);
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let values = (0..count).map(|index| start.cast::<T>().add(index).read_volatile());
        let values = values.collect();
        libc::munmap(start, len);
        Ok(values)
    }
}
