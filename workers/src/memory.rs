//! Allocation whose size the user's data decides.

use crate::Error;

/// `vec![value; length]`, but an error in place of an abort when memory is short.
pub(crate) fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, Error> {
    wiresum_data::filled(length, value).map_err(|_| Error::OutOfMemory {
        bytes: length.saturating_mul(size_of::<T>()),
    })
}
