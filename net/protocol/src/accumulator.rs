//! A slot's numbers: the payloads that have come, combined as far as their order allows.

use crate::aligned::AlignedBytes;
use crate::encoding::Reduction;
use crate::{JobParams, Rank};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Accumulator {
    reduction: Reduction,
    /// Of each payload. Zero while only bare headers have come.
    len: usize,
    sum: AlignedBytes,
    /// In an ordered reduction, the ranks below this one are in `sum`.
    turn: Rank,
    /// The ranks that came before their turn, and their payloads end to end.
    early: Vec<Rank>,
    held: Vec<u8>,
}

impl Accumulator {
    /// With all the memory that it will need. What no reduction uses is never touched.
    pub fn new(params: JobParams) -> Accumulator {
        let (payload, others) = (usize::from(params.payload), usize::from(params.ranks) - 1);
        Accumulator {
            reduction: Reduction::WORD_SUM,
            len: 0,
            sum: AlignedBytes::with_capacity(2 * payload),
            turn: Rank(0),
            early: Vec::with_capacity(others),
            held: Vec::with_capacity(others * payload),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.sum.capacity() + self.held.capacity() + size_of::<Rank>() * self.early.capacity()
    }

    #[inline]
    pub fn restart(&mut self, reduction: Reduction, len: usize) {
        (self.reduction, self.len, self.turn) = (reduction, len, Rank(0));
        self.sum.set_len(0);
    }

    /// Whether a payload of `len` bytes goes with those so far. A bare header stands for no
    /// elements, but an ordered reduction needs every rank's.
    #[inline]
    pub fn takes(&self, reduction: Reduction, len: usize) -> bool {
        let is_either_bare = len == 0 || self.len == 0;
        reduction == self.reduction
            && (len == self.len || is_either_bare && !reduction.is_ordered())
    }

    /// For each rank once, with a payload that it [takes](Accumulator::takes).
    #[inline(always)]
    pub fn add(&mut self, rank: Rank, payload: &[u8]) {
        if payload.is_empty() {
            return;
        }
        self.len = payload.len();
        match self.reduction.is_ordered() {
            true => self.add_in_turn(rank, payload),
            false => combine(self.reduction, &mut self.sum, payload),
        }
    }

    fn add_in_turn(&mut self, rank: Rank, payload: &[u8]) {
        if rank != self.turn {
            self.early.push(rank);
            return self.held.extend_from_slice(payload);
        }
        let mut next = Some(payload);
        while let Some(payload) = next {
            combine(self.reduction, &mut self.sum, payload);
            self.turn.0 += 1;
            let place = self.early.iter().position(|&rank| rank == self.turn);
            next = place.map(|place| &self.held[place * self.len..][..self.len]);
        }
    }

    /// After the last rank.
    #[inline(always)]
    pub fn finish(&mut self) {
        let len = self.reduction.finish(&mut self.sum).len();
        self.sum.set_len(len);
        self.early.clear();
        self.held.clear();
    }

    /// Takes a result that was finished elsewhere.
    pub fn replace(&mut self, result: &[u8]) {
        self.restart(self.reduction, result.len());
        self.sum.extend(result);
    }

    pub fn result(&self) -> &[u8] {
        &self.sum
    }
}

#[inline(always)]
fn combine(reduction: Reduction, sum: &mut AlignedBytes, payload: &[u8]) {
    if !sum.is_empty() {
        reduction.fold(sum, payload);
    } else {
        sum.set_len(reduction.widening() * payload.len());
        reduction.begin(sum, payload);
    }
}
