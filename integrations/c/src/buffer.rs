//! Checking the caller's pointers, as far as that can be done.

use std::ffi::c_void;
use std::ptr::NonNull;

use wiresum_collective::Element;

use crate::status::Failure;

/// The library copies a buffer, and running out of memory would end the process. This catches
/// the usual cause, a negative count.
const MAX_BYTES: u64 = 1 << 36;

/// `pointer`, if it is neither null nor misaligned.
pub(crate) fn required<T>(pointer: *const T, what: &str) -> Result<NonNull<T>, Failure> {
    match NonNull::new(pointer.cast_mut()) {
        Some(pointer) if pointer.is_aligned() => Ok(pointer),
        Some(_) => Err(Failure::invalid(format!(
            "{what} at {pointer:p} is not aligned to {} bytes",
            align_of::<T>()
        ))),
        None => Err(Failure::invalid(format!("{what} is null"))),
    }
}

pub(crate) fn check<T: Element>(
    data: *const c_void,
    count: usize,
) -> Result<NonNull<[T]>, Failure> {
    if count as u64 > MAX_BYTES.min(isize::MAX as u64) / size_of::<T>() as u64 {
        return Err(Failure::invalid(format!(
            "a buffer of {count} elements is too long; the limit is {} GiB",
            MAX_BYTES >> 30
        )));
    }
    let start = match count {
        0 => NonNull::dangling(),
        _ => required(data.cast(), "the buffer")?,
    };
    Ok(NonNull::slice_from_raw_parts(start, count))
}

/// # Safety
///
/// Unless it is null or misaligned, `data` has `count` elements that nobody writes for `'a`.
pub(crate) unsafe fn slice<'a, T: Element>(
    data: *const c_void,
    count: usize,
) -> Result<&'a [T], Failure> {
    // SAFETY: as the caller promises; all bits are a valid `Element`.
    check(data, count).map(|checked| unsafe { checked.as_ref() })
}

/// # Safety
///
/// As for [`slice`], and nobody else reads them.
pub(crate) unsafe fn slice_mut<'a, T: Element>(
    data: *mut c_void,
    count: usize,
) -> Result<&'a mut [T], Failure> {
    // SAFETY: as the caller promises; all bits are a valid `Element`.
    check(data, count).map(|mut checked| unsafe { checked.as_mut() })
}
