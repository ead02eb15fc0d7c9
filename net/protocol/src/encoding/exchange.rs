//! The transfers that carry out one stripe of a call.

use std::ops::Range;

use super::block::BlockSum;
use super::memory::Memory;
use super::stripes::Stripe;
use super::transfer::{Layout, Participant, Transfer};
use super::{Buffers, Call, Collective, Duty, Reduction};

/// A stripe under way on one rank: one transfer, or for a block-scaled sum, two or three.
pub(crate) enum Exchange {
    Plain {
        transfer: Transfer,
        memory: Memory,
        /// For a logical operation, the width of the elements that it sends as 0 or 1.
        truth_width: Option<usize>,
    },
    Blocks(Box<BlockSum>),
}

impl Exchange {
    /// `call` has passed [`Call::check`].
    #[inline]
    pub fn new(call: Call, who: Participant, stripe: Stripe, buffers: &mut Buffers) -> Exchange {
        let (Stripe { memory, own }, element) = (stripe, call.element);
        let layout = match call.collective {
            Collective::AllReduce(op)
            | Collective::Reduce { op, .. }
            | Collective::ReduceScatter(op) => Layout::for_reduction(op, element, who),
            Collective::BlockSum => {
                return Exchange::Blocks(Box::new(BlockSum::start(element, who, memory)));
            }
            Collective::Broadcast { .. } | Collective::AllGather => Layout::Merged { own },
            Collective::Barrier => Layout::Direct(Reduction::WORD_SUM),
        };
        let is_logical = call.collective.op().is_some_and(|op| op.is_logical());
        Exchange::Plain {
            transfer: Transfer::new(layout, memory.input().len(), memory.share.clone(), buffers),
            memory,
            truth_width: is_logical.then(|| element.width()),
        }
    }

    /// The length of the current transfer's stream.
    pub fn stream_len(&self) -> usize {
        match self {
            Exchange::Plain { transfer, .. } => transfer.len(),
            Exchange::Blocks(sum) => sum.len(),
        }
    }

    /// The current stream may be cut only at multiples of this many bytes.
    pub fn alignment(&self) -> usize {
        match self {
            Exchange::Plain { transfer, .. } => transfer.alignment(),
            Exchange::Blocks(sum) => sum.alignment(),
        }
    }

    /// What this rank does in the packet that has `len` bytes of the stream from `offset` on.
    #[inline(always)]
    pub fn duty(&self, offset: usize, len: usize) -> Duty {
        match self {
            Exchange::Plain { transfer, .. } => transfer.duty(offset, len),
            Exchange::Blocks(sum) => sum.duty(offset, len),
        }
    }

    /// Whether another transfer may follow this one. If so, later calls must wait, since their
    /// packet numbers are not known yet.
    pub fn is_open_ended(&self) -> bool {
        matches!(self, Exchange::Blocks(_))
    }

    /// A part of the stream cannot be encoded again once its sum has been decoded.
    #[inline(always)]
    pub fn encode(&self, offset: usize, out: &mut [u8]) {
        match self {
            Exchange::Plain {
                transfer,
                memory,
                truth_width,
            } => transfer.encode(offset, out, |offset, out| {
                memory.read(offset, out);
                if let Some(width) = *truth_width {
                    to_truth_values(out, width);
                }
            }),
            Exchange::Blocks(sum) => sum.encode(offset, out),
        }
    }

    #[inline(always)]
    pub fn decode(&mut self, offset: usize, words: &[u8]) {
        match self {
            Exchange::Plain {
                transfer, memory, ..
            } => {
                transfer.decode(offset, words, |offset, result| memory.write(offset, result));
            }
            Exchange::Blocks(sum) => sum.decode(offset, words),
        }
    }

    /// After the last packet of a transfer: starts the next one, or returns false.
    pub fn advance(&mut self) -> bool {
        match self {
            Exchange::Plain { .. } => false,
            Exchange::Blocks(sum) => sum.advance(),
        }
    }

    /// A loan ends here.
    #[inline]
    pub fn finish(self) -> Finished {
        let (memory, spare) = match self {
            Exchange::Plain {
                transfer, memory, ..
            } => (memory, transfer.into_spare()),
            Exchange::Blocks(sum) => (sum.values, Vec::new()),
        };
        let (copy, share) = memory.into_copy().unwrap_or_default();
        Finished { copy, share, spare }
    }
}

/// What is left of a stripe.
pub(crate) struct Finished {
    copy: Vec<u8>,
    share: Range<usize>,
    spare: Vec<u8>,
}

impl Finished {
    /// Empty unless the call was made on a copy.
    pub fn result(&self) -> &[u8] {
        &self.copy[self.share.clone()]
    }

    #[inline]
    pub fn recycle(self, buffers: &mut Buffers) {
        buffers.give(self.spare);
        buffers.give(self.copy);
    }
}

fn to_truth_values(elements: &mut [u8], width: usize) {
    fn convert<const WIDTH: usize>(elements: &mut [u8]) {
        for element in elements.as_chunks_mut::<WIDTH>().0 {
            let truth = *element != [0; WIDTH];
            *element = std::array::from_fn(|i| u8::from(truth && i == 0));
        }
    }
    match width {
        1 => convert::<1>(elements),
        2 => convert::<2>(elements),
        4 => convert::<4>(elements),
        _ => convert::<8>(elements),
    }
}
