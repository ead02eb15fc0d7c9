//! Allocation whose size the user's data decides.

use crate::Error;

/// `vec![value; length]`, but an error in place of an abort when memory is short.
pub(crate) fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, Error> {
    wiresum_data::filled(length, value).map_err(|_| Error::OutOfMemory {
        bytes: length.saturating_mul(size_of::<T>()),
    })
}

/// Fails if `length` floats cannot be had, without touching them.
pub(crate) fn check_room(length: usize) -> Result<(), Error> {
    let mut floats = Vec::<f32>::new();
    let reserved = floats.try_reserve_exact(length);
    std::hint::black_box(floats);
    reserved.map_err(|_| Error::OutOfMemory {
        bytes: length.saturating_mul(size_of::<f32>()),
    })
}

/// An empty vector with room for `count` items, or an error that names `what`.
pub(crate) fn room_for<T>(count: usize, what: &str) -> Result<Vec<T>, Error> {
    let mut items = Vec::new();
    match items.try_reserve_exact(count) {
        Ok(()) => Ok(items),
        Err(_) => Err(Error::Failed(format!(
            "not enough memory for {count} {what}"
        ))),
    }
}
