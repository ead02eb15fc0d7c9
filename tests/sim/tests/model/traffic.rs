//! What each rank puts into one packet of the model, and what it must get out.

use half::bf16;
use wiresum_protocol::encoding::{Op, Reduction, Type};
use wiresum_protocol::wire::PAYLOAD_UNIT;
use wiresum_protocol::{Rank, RankSet};

/// A bare header has none.
pub type Payload = Option<[u8; PAYLOAD_UNIT]>;

/// A sum of `element`. Ranks that are not `senders` send a bare header, and those that are not
/// `receivers` decline.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    element: Type,
    senders: RankSet,
    receivers: RankSet,
}

impl Traffic {
    pub const WORDS: Traffic = Traffic::sum_of(Type::I32);

    /// It is `i32`, `f32` or `bf16`.
    pub const fn sum_of(element: Type) -> Traffic {
        Traffic {
            element,
            senders: RankSet(u64::MAX),
            receivers: RankSet(u64::MAX),
        }
    }

    /// Only the ranks in this bitmap send elements.
    pub fn sent_by(self, ranks: u64) -> Traffic {
        Traffic {
            senders: RankSet(ranks),
            ..self
        }
    }

    pub fn received_by(self, ranks: u64) -> Traffic {
        Traffic {
            receivers: RankSet(ranks),
            ..self
        }
    }

    pub fn reduction(self) -> Reduction {
        Reduction::new(Op::Sum, self.element).unwrap()
    }

    pub fn declines(self, rank: Rank) -> bool {
        !self.receivers.contains(rank)
    }

    pub fn contribution(self, rank: Rank, seq: u64) -> Payload {
        self.sum(RankSet::EMPTY.with(rank), seq)
    }

    /// What `rank` must get in a job of `ranks`.
    pub fn result(self, rank: Rank, ranks: u16, seq: u64) -> Payload {
        self.sum(RankSet::first(ranks), seq)
            .filter(|_| !self.declines(rank))
    }

    /// Among integers each rank has its own byte, so that a sum shows who is in it, how often, and
    /// with which packet.
    fn sum(self, ranks: RankSet, seq: u64) -> Payload {
        let senders = RankSet(ranks.0 & self.senders.0);
        let total = |index| {
            senders
                .iter()
                .fold(0.0, |sum, rank| sum + float(rank, seq, index))
        };
        let byte = |at: usize| match self.element {
            Type::F32 => total(at / 4).to_le_bytes()[at % 4],
            Type::BF16 => bf16::from_f32(total(at / 2)).to_le_bytes()[at % 2],
            _ => u8::from(senders.contains(Rank(at as u16))) * (seq as u8 + 1),
        };
        (!senders.is_empty()).then(|| std::array::from_fn(byte))
    }
}

/// At `index`, that rank and the next have huge numbers that cancel, and wipe out what was added
/// before. So two elements show any wrong order of four ranks, but for a swap of the first two.
fn float(rank: Rank, seq: u64, index: usize) -> f32 {
    const HUGE: f32 = (1 << 30) as f32;
    let unit = match rank.index().checked_sub(index) {
        Some(0) => HUGE,
        Some(1) => -HUGE,
        _ => f32::from(rank.0 + 1),
    };
    unit * (seq + 1) as f32
}
