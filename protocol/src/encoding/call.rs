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

impl Call {
    /// Why this call cannot be made in a job of `ranks`, if it cannot.
    pub fn check(&self, ranks: usize) -> Result<(), String> {
        let element = self.element;
        match self.collective {
            Collective::AllReduce(op) if element.fold(op).is_none() => {
                Err(format!("{op:?} is for integers, not {element}"))
            }
            Collective::BlockSum if !element.is_float() => Err(format!(
                "block scaling is for floats; sums of {element} are exact without it"
            )),
            Collective::Broadcast { root } if root >= ranks => Err(format!(
                "the root is rank {root}, but the world size is {ranks}"
            )),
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

    pub fn take(&mut self) -> Vec<u8> {
        self.0.pop().unwrap_or_default()
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if self.0.len() < Self::MAX_COUNT && buffer.capacity() <= Self::MAX_BYTES {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

/// A call under way on one rank: one transfer, or for a block-scaled sum, two or three.
pub(crate) struct Exchange {
    transfer: Transfer,
    block: Option<Box<BlockSum>>,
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
        let mut input = buffers.take();
        input.extend_from_slice(data);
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
            Collective::AllReduce(op) => {
                if op.is_logical() {
                    to_truth_values(&mut input, element.width());
                }
                lanes(element.fold(op))
            }
            Collective::BlockSum => {
                let (block, transfer) = BlockSum::start(element, rank, ranks, input);
                return Exchange {
                    transfer,
                    block: Some(Box::new(block)),
                };
            }
            Collective::Broadcast { root } => Layout::Lanes {
                count: 1,
                own: (rank == root).then_some(0),
                fold: None,
            },
            Collective::AllGather => lanes(None),
            Collective::Barrier => Layout::Words,
        };
        Exchange {
            transfer: Transfer::new(layout, input, buffers.take()),
            block: None,
        }
    }

    /// The length of the current transfer's stream.
    pub fn stream_len(&self) -> usize {
        self.transfer.len()
    }

    /// Whether another transfer may follow this one. If so, later calls must wait, since their
    /// packet numbers are not known yet.
    pub fn is_open_ended(&self) -> bool {
        self.block.is_some()
    }

    #[inline]
    pub fn encode(&self, offset: usize, out: &mut [u8]) {
        self.transfer.encode(offset, out);
    }

    #[inline]
    pub fn decode(&mut self, offset: usize, sum: &[u8]) {
        self.transfer.decode(offset, sum);
    }

    /// After the last packet of a transfer: starts the next one, or returns false.
    pub fn advance(&mut self) -> bool {
        self.block
            .as_mut()
            .is_some_and(|block| block.advance(&mut self.transfer))
    }

    pub fn into_result(self, buffers: &mut Buffers) -> Vec<u8> {
        buffers.give(self.transfer.input);
        self.transfer.output
    }
}

fn to_truth_values(elements: &mut [u8], width: usize) {
    for element in elements.chunks_exact_mut(width) {
        let truth = element.iter().any(|&byte| byte != 0);
        element.fill(0);
        element[0] = truth.into();
    }
}
