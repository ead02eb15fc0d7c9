//! Slices that start on a cache line, so that no vector straddles two.

use std::ops::{Deref, DerefMut};

use crate::Error;
use crate::memory::filled;

const LINE_BYTES: usize = 64;

pub(super) struct Aligned<T> {
    values: Vec<T>,
    start: usize,
}

impl<T: Clone + Default> Aligned<T> {
    pub(super) fn zeros(length: usize) -> Result<Self, Error> {
        let mut values = filled(length + LINE_BYTES, T::default())?;
        let start = values.as_ptr().addr().wrapping_neg() % LINE_BYTES / size_of::<T>();
        values.truncate(start + length);
        Ok(Self { values, start })
    }
}

impl<T> Deref for Aligned<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.values[self.start..]
    }
}

impl<T> DerefMut for Aligned<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.start..]
    }
}
