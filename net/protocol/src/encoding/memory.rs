//! Where a call's elements are: in the caller's buffer, or in a copy.

use std::ops::Range;

/// A caller's buffer, lent for one call.
pub trait Lent: Send {
    /// The vector. For an allgather that is all parts, with this rank's in its place.
    fn input(&self) -> &[u8];

    /// Copies from the vector. Packets read it in order, so a lender can fetch ahead.
    fn read(&self, offset: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.input()[offset..][..out.len()]);
    }

    /// Room for this rank's share of the result. It may be the same memory.
    fn output(&mut self) -> &mut [u8];

    /// Takes this many bytes off the front of each.
    fn split_to(&mut self, input: usize, output: usize) -> Box<dyn Lent>;
}

/// One stripe of a vector.
pub(crate) struct Memory {
    place: Place,
    /// The bytes of the stripe's result that this rank gets.
    pub share: Range<usize>,
}

enum Place {
    /// Each sum replaces its input, which is still in the cache.
    Copy(Vec<u8>),
    Lent(Box<dyn Lent>),
}

impl Memory {
    #[inline]
    pub fn copy(bytes: Vec<u8>, share: Range<usize>) -> Memory {
        let place = Place::Copy(bytes);
        Memory { place, share }
    }

    pub fn lent(lent: Box<dyn Lent>, share: Range<usize>) -> Memory {
        let place = Place::Lent(lent);
        Memory { place, share }
    }

    #[inline(always)]
    pub fn input(&self) -> &[u8] {
        match &self.place {
            Place::Copy(bytes) => bytes,
            Place::Lent(lent) => lent.input(),
        }
    }

    /// Its share of the result.
    #[inline(always)]
    pub fn output(&mut self) -> &mut [u8] {
        match &mut self.place {
            Place::Copy(bytes) => &mut bytes[self.share.clone()],
            Place::Lent(lent) => lent.output(),
        }
    }

    #[inline(always)]
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        match &self.place {
            Place::Copy(bytes) => out.copy_from_slice(&bytes[offset..][..out.len()]),
            Place::Lent(lent) => lent.read(offset, out),
        }
    }

    /// Keeps what is in its share of the result's bytes from `offset` on.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let kept = within(self.share.clone(), offset..offset + bytes.len());
        if !kept.is_empty() {
            let start = offset + kept.start - self.share.start;
            self.output()[start..][..kept.len()].copy_from_slice(&bytes[kept]);
        }
    }

    /// A copy and the result's place in it. A loan ends here.
    #[inline]
    pub fn into_copy(self) -> Option<(Vec<u8>, Range<usize>)> {
        match self.place {
            Place::Copy(bytes) => Some((bytes, self.share)),
            Place::Lent(_) => None,
        }
    }
}

/// The part of `range` that lies in `window`, counted from the window's start.
#[inline(always)]
pub(crate) fn within(range: Range<usize>, window: Range<usize>) -> Range<usize> {
    let place = |at: usize| at.max(window.start).min(window.end) - window.start;
    place(range.start)..place(range.end)
}
