//! A collective call.

use std::fmt;
use std::ops::Range;

use super::{Op, Reduction, Type};
use crate::CallHash;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    AllReduce(Op),
    Reduce {
        op: Op,
        root: usize,
    },
    /// Rank r gets the r-th of N equal parts of the result.
    ReduceScatter(Op),
    /// A float sum in the block-scaled encoding.
    BlockSum,
    Broadcast {
        root: usize,
    },
    AllGather,
    Barrier,
}

impl Collective {
    /// If it combines elements exactly.
    pub fn op(self) -> Option<Op> {
        match self {
            Collective::AllReduce(op)
            | Collective::Reduce { op, .. }
            | Collective::ReduceScatter(op) => Some(op),
            _ => None,
        }
    }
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
    #[error("block scaling is for f32 and f64; sums of {0} are exact without it")]
    NotFloats(Type),
    #[error("the root is rank {root}, but the world size is {ranks}")]
    Root { root: usize, ranks: usize },
    #[error("{len} elements cannot be scattered evenly over {ranks} ranks")]
    Uneven { len: usize, ranks: usize },
}

impl Call {
    /// Why this call cannot be made in a job of `ranks`, if it cannot.
    pub fn check(&self, ranks: usize) -> Result<(), InvalidCall> {
        let Call { element, len, .. } = *self;
        let is_meaningless = |&op: &Op| Reduction::new(op, element).is_none();
        if let Some(op) = self.collective.op().filter(is_meaningless) {
            return Err(InvalidCall::NotIntegers(op, element));
        }
        match self.collective {
            Collective::BlockSum if !matches!(element, Type::F32 | Type::F64) => {
                Err(InvalidCall::NotFloats(element))
            }
            Collective::Broadcast { root } | Collective::Reduce { root, .. } if root >= ranks => {
                Err(InvalidCall::Root { root, ranks })
            }
            Collective::ReduceScatter(_) if !len.is_multiple_of(ranks) => {
                Err(InvalidCall::Uneven { len, ranks })
            }
            _ => Ok(()),
        }
    }

    /// The elements of the whole result that `rank` gets.
    #[inline]
    pub fn share(&self, rank: usize, ranks: usize) -> Range<usize> {
        match self.collective {
            Collective::Reduce { root, .. } if root != rank => 0..0,
            Collective::ReduceScatter(_) => self.len / ranks * rank..self.len / ranks * (rank + 1),
            Collective::AllGather => 0..self.len * ranks,
            _ => 0..self.len,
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
            Collective::Reduce { op, root } => (6, op as u64 | (root as u64) << 8),
            Collective::ReduceScatter(op) => (7, op as u64),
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
            Collective::Reduce { op, root } => {
                write!(f, "a reduce ({op:?}) of {len} × {element} to rank {root}")
            }
            Collective::ReduceScatter(op) => {
                write!(f, "a reduce-scatter ({op:?}) of {len} × {element}")
            }
            Collective::BlockSum => write!(f, "a block-scaled sum of {len} × {element}"),
            Collective::Broadcast { root } => {
                write!(f, "a broadcast of {len} × {element} from rank {root}")
            }
            Collective::AllGather => write!(f, "an allgather of {len} × {element}"),
            Collective::Barrier => f.write_str("a barrier"),
        }
    }
}
