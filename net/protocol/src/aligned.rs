//! Bytes that start on a cache line, so that no vector instruction on them touches two.

use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, Immutable, IntoBytes};

const LINE: usize = 64;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
struct Line([u8; LINE]);

/// Memory that it has never grown into is never touched.
#[derive(Clone, Debug)]
pub(crate) struct AlignedBytes {
    lines: Vec<Line>,
    len: usize,
}

impl AlignedBytes {
    pub fn with_capacity(bytes: usize) -> AlignedBytes {
        let lines = Vec::with_capacity(bytes.div_ceil(LINE));
        AlignedBytes { lines, len: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.lines.capacity() * LINE
    }

    /// Bytes that it gains have any value.
    #[inline(always)]
    pub fn set_len(&mut self, len: usize) {
        if len > self.lines.len() * LINE {
            self.lines.resize(len.div_ceil(LINE), Line([0; LINE]));
        }
        self.len = len;
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        let start = self.len;
        self.set_len(start + bytes.len());
        self[start..].copy_from_slice(bytes);
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.lines.as_bytes()[..self.len]
    }
}

impl DerefMut for AlignedBytes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.lines.as_mut_bytes()[..self.len]
    }
}

impl PartialEq for AlignedBytes {
    fn eq(&self, other: &AlignedBytes) -> bool {
        **self == **other
    }
}

impl Eq for AlignedBytes {}

impl Hash for AlignedBytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
