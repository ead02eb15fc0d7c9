//! Allocation whose size the user's data decides.

use crate::Error;

/// `vec![value; length]`, but an error in place of an abort when memory is short.
pub(crate) fn filled<T: Clone>(length: usize, value: T) -> Result<Vec<T>, Error> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(length)
        .map_err(|_| Error::OutOfMemory {
            bytes: length.saturating_mul(size_of::<T>()),
        })?;
    values.resize(length, value);
    Ok(values)
}
