//! Lending a caller's buffer to an endpoint, which outlives the call.

use std::ptr::NonNull;
use std::sync::Arc;

use wiresum_protocol::encoding::Lent;

use crate::cpu::prefetch;

/// A vector is fetched from memory this far ahead, while its packets are summed and sent.
const AHEAD: usize = 4096;

/// What a call reads and writes.
pub enum CallMemory<'a> {
    InPlace(&'a mut [u8]),
    Apart {
        input: &'a [u8],
        output: &'a mut [u8],
    },
}

/// Gives `memory` to `work`, which must see every piece of it dropped before it returns or unwinds.
/// If one is left the process aborts, as that could write to memory that is no longer ours.
pub fn lend<T>(memory: CallMemory, work: impl FnOnce(Box<dyn Lent>) -> T) -> T {
    let (input, output) = match memory {
        CallMemory::InPlace(both) => {
            let both = &raw mut *both;
            (both.cast_const(), both)
        }
        CallMemory::Apart { input, output } => (&raw const *input, &raw mut *output),
    };
    let lender = Lender(Arc::new(()));
    work(Box::new(Piece {
        input,
        output,
        loan: Arc::clone(&lender.0),
    }))
}

/// Gives `work` a foreign caller's two buffers. If they overlap, a copy stands in for the shorter.
///
/// # Safety
/// `input` can be read and `output` written, and nobody else uses them meanwhile.
pub unsafe fn with_buffers<T: Copy, R>(
    input: NonNull<[T]>,
    mut output: NonNull<[T]>,
    work: impl FnOnce(&[T], &mut [T]) -> R,
) -> R {
    let span = |buffer: NonNull<[T]>| {
        let start = buffer.addr().get();
        start..start + buffer.len() * size_of::<T>()
    };
    let (read, written) = (span(input), span(output));
    // SAFETY: as the caller promises, and no two slices that overlap are held at once.
    unsafe {
        if read.end <= written.start || written.end <= read.start {
            work(input.as_ref(), output.as_mut())
        } else if input.len() <= output.len() {
            let copy = input.as_ref().to_vec();
            work(&copy, output.as_mut())
        } else {
            let mut copy = output.as_ref().to_vec();
            let outcome = work(input.as_ref(), &mut copy);
            output.as_mut().copy_from_slice(&copy);
            outcome
        }
    }
}

struct Lender(Arc<()>);

impl Drop for Lender {
    fn drop(&mut self) {
        if Arc::get_mut(&mut self.0).is_none() {
            std::process::abort();
        }
    }
}

/// No piece's output overlaps another's input or output.
struct Piece {
    input: *const [u8],
    output: *mut [u8],
    loan: Arc<()>,
}

// SAFETY: it stands for a shared and a unique borrow of bytes, which are both `Send`.
unsafe impl Send for Piece {}

impl Lent for Piece {
    #[inline]
    fn input(&self) -> &[u8] {
        // SAFETY: the memory is borrowed while any piece lives, and only `output` changes it.
        unsafe { &*self.input }
    }

    fn read(&self, offset: usize, out: &mut [u8]) {
        let rest = &self.input()[offset..];
        out.copy_from_slice(&rest[..out.len()]);
        let ahead = rest.get(AHEAD..).unwrap_or_default();
        prefetch(&ahead[..out.len().min(ahead.len())]);
    }

    #[inline]
    fn output(&mut self) -> &mut [u8] {
        // SAFETY: as above. It overlaps at most our own input, which this borrow excludes.
        unsafe { &mut *self.output }
    }

    fn split_to(&mut self, input: usize, output: usize) -> Box<dyn Lent> {
        let is_in_place = std::ptr::addr_eq(self.input, self.output) && !self.output.is_empty();
        assert!(!is_in_place || input == output);
        let (front, rest) = split(self.input.cast_mut(), input);
        let (front_output, rest_output) = split(self.output, output);
        (self.input, self.output) = (rest, rest_output);
        Box::new(Piece {
            input: front,
            output: front_output,
            loan: Arc::clone(&self.loan),
        })
    }
}

fn split(bytes: *mut [u8], at: usize) -> (*mut [u8], *mut [u8]) {
    assert!(at <= bytes.len());
    let start = bytes.cast::<u8>();
    (
        std::ptr::slice_from_raw_parts_mut(start, at),
        std::ptr::slice_from_raw_parts_mut(start.wrapping_add(at), bytes.len() - at),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_buffers_give_the_result_of_separate_ones() {
        for (input, output) in [(0..6, 2..4), (2..4, 0..6), (0..3, 3..6), (1..4, 2..5)] {
            let (mut memory, mut expected) = ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]);
            let work = |input: &[u8], output: &mut [u8]| {
                (0..output.len()).for_each(|at| output[at] = input.iter().sum::<u8>() + at as u8);
            };
            work(&memory[input.clone()], &mut expected[output.clone()]);
            let start = NonNull::from(&mut memory).cast::<u8>();
            // SAFETY: both ranges lie in `memory`, which nothing else uses meanwhile.
            unsafe {
                let [input, output] = [input, output]
                    .map(|it| NonNull::slice_from_raw_parts(start.add(it.start), it.len()));
                with_buffers(input, output, work);
            }
            assert_eq!(memory, expected);
        }
    }
}
