//! A collective call, and the transfers that carry it out.

use std::fmt;

use super::block::BlockSum;
use super::element::{Op, Type};
use super::transfer::{Layout, Transfer};
use crate::{CallHash, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    AllReduce(Op),
    /// A float sum in the block-scaled encoding.
    BlockSum,
    Broadcast {
        root: usize,
    },
    AllGather,
    Barrier,
}

/// What every rank must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub collective: Collective,
    pub element: Type,
    /// Elements that each rank passes in.
    pub len: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidCall {
    #[error("{0:?} is for integers, not {1}")]
    NotIntegers(Op, Type),
    #[error("block scaling is for floats; sums of {0} are exact without it")]
    NotFloats(Type),
    #[error("the root is rank {root}, but the world size is {ranks}")]
    Root { root: usize, ranks: usize },
}

impl Call {
    /// Why this call cannot be made in a job of `ranks`, if it cannot.
    pub fn check(&self, ranks: usize) -> Result<(), InvalidCall> {
        let element = self.element;
        match self.collective {
            Collective::AllReduce(op) if element.fold(op).is_none() => {
                Err(InvalidCall::NotIntegers(op, element))
            }
            Collective::BlockSum if !element.is_float() => Err(InvalidCall::NotFloats(element)),
            Collective::Broadcast { root } if root >= ranks => {
                Err(InvalidCall::Root { root, ranks })
            }
            _ => Ok(()),
        }
    }

    /// `before`, with this call added.
    pub fn hash_after(&self, before: CallHash) -> CallHash {
        let (kind, argument) = match self.collective {
            Collective::AllReduce(op) => (1, op as u64),
            Collective::BlockSum => (2, 0),
            Collective::Broadcast { root } => (3, root as u64),
            Collective::AllGather => (4, 0),
            Collective::Barrier => (5, 0),
        };
        before
            .with(kind | (self.element as u64) << 8 | argument << 16)
            .with(self.len as u64)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Call {
            collective,
            element,
            len,
        } = self;
        match collective {
            Collective::AllReduce(op) => write!(f, "an AllReduce ({op:?}) of {len} × {element}"),
            Collective::BlockSum => write!(f, "a block-scaled sum of {len} × {element}"),
            Collective::Broadcast { root } => {
                write!(f, "a broadcast of {len} × {element} from rank {root}")
            }
            Collective::AllGather => write!(f, "an allgather of {len} × {element}"),
            Collective::Barrier => f.write_str("a barrier"),
        }
    }
}

/// Spare buffers, so that a steady stream of calls allocates nothing.
#[derive(Default)]
pub(crate) struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    const MAX_COUNT: usize = 256;
    const MAX_BYTES: usize = 64 << 20;

    /// One that has room for `len` bytes, if there is one: fresh memory costs more than the copy.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        match self.0.iter().rposition(|buffer| buffer.capacity() >= len) {
            Some(index) => self.0.swap_remove(index),
            None => self.0.pop().unwrap_or_default(),
        }
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if self.has_room_for(buffer.capacity()) {
            buffer.clear();
            self.0.push(buffer);
        }
    }

    /// Among calls of mixed sizes every buffer grows to the largest in time, so few large ones stay.
    fn has_room_for(&self, bytes: usize) -> bool {
        const SMALL: usize = 4 << 10;
        const MAX_LARGE: usize = 16;
        const ALWAYS_KEPT: usize = 1 << 20;
        let sizes = self.0.iter().map(Vec::capacity);
        let large = || sizes.clone().filter(|&size| size > SMALL);
        let is_cheap = || bytes <= SMALL || large().sum::<usize>() + bytes <= ALWAYS_KEPT;
        self.0.len() < Self::MAX_COUNT
            && bytes <= Self::MAX_BYTES
            && (is_cheap() || large().count() < MAX_LARGE)
    }
}

/// 32-bit words that are made as they are sent, and consumed as their sums come, in order.
pub trait Stream: Send {
    /// Fills `out` with the bytes from `offset` on. It must give the same ones each time,
    /// until their sum has been decoded.
    fn encode(&self, offset: usize, out: &mut [u8]);

    fn decode(&mut self, offset: usize, sum: &[u8]);
}

/// A call under way on one rank: one transfer, or for a block-scaled sum, two or three.
pub(crate) enum Exchange {
    Plain(Transfer),
    Blocks(Box<BlockSum>),
    /// With its length in bytes.
    Stream(Box<dyn Stream>, usize),
}

impl Exchange {
    /// `call` has passed [`Call::check`].
    pub fn new(
        call: Call,
        rank: Rank,
        ranks: usize,
        data: &[u8],
        buffers: &mut Buffers,
    ) -> Exchange {
        let (rank, element) = (rank.index(), call.element);
        let mut input = buffers.take(data.len());
        let lanes = |fold| Layout::Lanes {
            count: ranks,
            own: Some(rank),
            fold,
        };
        let layout = match call.collective {
            Collective::AllReduce(Op::Sum) if !element.is_float() => match element.width() {
                4 => Layout::Words,
                8 => Layout::Limbs,
                narrow => Layout::Widened(narrow),
            },
            Collective::AllReduce(op) => lanes(element.fold(op)),
            Collective::BlockSum => {
                let sum = BlockSum::start(element, rank, ranks, data, input);
                return Exchange::Blocks(Box::new(sum));
            }
            Collective::Broadcast { root } => Layout::Lanes {
                count: 1,
                own: (rank == root).then_some(0),
                fold: None,
            },
            Collective::AllGather => lanes(None),
            Collective::Barrier => Layout::Words,
        };
        input.extend_from_slice(data);
        if matches!(call.collective, Collective::AllReduce(op) if op.is_logical()) {
            to_truth_values(&mut input, element.width());
        }
        let output = buffers.take(layout.output_len(data.len()));
        Exchange::Plain(Transfer::new(layout, input, output))
    }

    /// The length of the current transfer's stream.
    pub fn stream_len(&self) -> usize {
        match self {
            Exchange::Plain(transfer) => transfer.len(),
            Exchange::Blocks(sum) => sum.len(),
            Exchange::Stream(_, len) => *len,
        }
    }

    /// The current stream may be cut only at multiples of this many bytes.
    pub fn alignment(&self) -> usize {
        match self {
            Exchange::Plain(transfer) => transfer.alignment(),
            Exchange::Blocks(sum) => sum.alignment(),
            Exchange::Stream(..) => 4,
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
            Exchange::Plain(transfer) => transfer.encode(offset, out),
            Exchange::Blocks(sum) => sum.encode(offset, out),
            Exchange::Stream(stream, _) => stream.encode(offset, out),
        }
    }

    #[inline(always)]
    pub fn decode(&mut self, offset: usize, words: &[u8]) {
        match self {
            Exchange::Plain(transfer) => transfer.decode(offset, words),
            Exchange::Blocks(sum) => sum.decode(offset, words),
            Exchange::Stream(stream, _) => stream.decode(offset, words),
        }
    }

    /// After the last packet of a transfer: starts the next one, or returns false.
    pub fn advance(&mut self) -> bool {
        match self {
            Exchange::Plain(_) | Exchange::Stream(..) => false,
            Exchange::Blocks(sum) => sum.advance(),
        }
    }

    pub fn into_result(self, buffers: &mut Buffers) -> Vec<u8> {
        match self {
            Exchange::Plain(transfer) => {
                let (result, spare) = transfer.into_output();
                buffers.give(spare);
                result
            }
            Exchange::Blocks(sum) => sum.into_result(),
            Exchange::Stream(..) => Vec::new(),
        }
    }
}

fn to_truth_values(elements: &mut [u8], width: usize) {
    for element in elements.chunks_exact_mut(width) {
        let truth = element.iter().any(|&byte| byte != 0);
        element.fill(0);
        element[0] = truth.into();
    }
}
