//! Takes a batch through its three stages: forward, communication and backward.
//!
//! Several micro-batches are in flight, so a rank computes while its sums travel. The weights do
//! not change within a batch, so the result does not depend on timing.

use std::collections::VecDeque;

use super::fixed_point::{Codec, Decoded, Ranges};
use crate::Error;
use crate::batching::BatchPlan;
use crate::collectives::World;
use crate::kernel::simd::{Isa, vectorised};
use crate::kernel::{Kernel, Partials, Step, WeightTable};
use crate::memory::filled;

/// An activation beyond this can only come from divergence.
pub(crate) const LARGEST: f64 = 1e30;

/// A micro-batch's [`Partials`], summed over the ranks.
pub(crate) struct Activations<'a> {
    pub live: &'a [f64],
    pub snapshot: &'a [f64],
    pub norms: &'a [f64],
}

impl<'a> Activations<'a> {
    /// Those of `rows` rows at the start of `sums`, in the order of [`Partials::split`].
    pub(crate) fn split(sums: &'a [f64], rows: usize, outputs: usize) -> Self {
        let (live, rest) = sums.split_at(rows * outputs);
        let (snapshot, norms) = rest.split_at(live.len());
        Self {
            live,
            snapshot,
            norms: &norms[..rows],
        }
    }
}

/// What turns activations into the backward pass's input.
pub(crate) trait Consumer {
    /// These rows are on their way, so whatever belongs to them may be prefetched.
    fn expect(&self, _rows: &[u32]) {}

    /// Returns the change of each row's residuals, or `None` to skip the backward pass.
    fn consume(&mut self, rows: &[u32], activations: Activations<'_>) -> Option<&[f32]>;
}

/// Whether the activations of a batch were all numbers. Every rank gets the same answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) enum Health {
    Finite,
    Diverged,
}

pub(crate) struct Pipeline<'a> {
    world: &'a World<'a>,
    pub codec: Codec,
    isa: Isa,
    outputs: usize,
    micro_batch: usize,
    depth: usize,
    in_flight: VecDeque<MicroBatch>,
    /// A slot for each micro-batch in flight, kept in case it must be sent again.
    partials: Vec<f32>,
    message: Vec<i32>,
    sums: Vec<f64>,
}

struct MicroBatch {
    ranges: Ranges,
    slot: usize,
    rows: usize,
}

impl<'a> Pipeline<'a> {
    pub(crate) fn new(
        world: &'a World<'a>,
        isa: Isa,
        plan: &BatchPlan,
        outputs: usize,
    ) -> Result<Self, Error> {
        let values = plan.micro_batch * Partials::per_row(outputs);
        Ok(Self {
            codec: Codec::new(world.size),
            world,
            isa,
            outputs,
            micro_batch: plan.micro_batch,
            depth: plan.depth,
            in_flight: VecDeque::with_capacity(plan.depth),
            partials: filled(plan.depth * values, 0.0)?,
            message: filled(Codec::words(values), 0)?,
            sums: filled(values, 0.0)?,
        })
    }

    /// Runs the first `length` of `rows` as a batch. The rows after them are prefetched.
    pub(crate) fn run(
        &mut self,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
        step: &Step,
        rows: &[u32],
        length: usize,
        consumer: &mut dyn Consumer,
    ) -> Result<Health, Error> {
        let (size, outputs) = (self.micro_batch, self.outputs);
        let mut sent = 0;
        for arriving in rows[..length].chunks(size) {
            while sent < length && self.in_flight.len() < self.depth {
                let leaving = &rows[sent..length.min(sent + size)];
                let slot = sent / size % self.depth;
                sent += leaving.len();
                let span = self.span(slot, leaving.len());
                let partials = Partials::split(&mut self.partials[span], outputs);
                consumer.expect(leaving);
                kernel.forward(table, &rows[sent - leaving.len()..], step, partials);
                self.send(slot, leaving.len(), self.in_flight.len())?;
            }
            if self.receive()? == Health::Diverged {
                return Ok(Health::Diverged);
            }
            let activations = Activations::split(&self.sums, arriving.len(), outputs);
            if let Some(changes) = consumer.consume(arriving, activations) {
                kernel.backward(table, arriving, changes);
            }
        }
        Ok(Health::Finite)
    }

    fn span(&self, slot: usize, rows: usize) -> std::ops::Range<usize> {
        let per_row = Partials::per_row(self.outputs);
        let start = slot * self.micro_batch * per_row;
        start..start + rows * per_row
    }

    /// `ahead` counts the micro-batches that will be decoded before this one.
    fn send(&mut self, slot: usize, rows: usize, ahead: usize) -> Result<(), Error> {
        let values = &self.partials[self.span(slot, rows)];
        let message = &mut self.message[..Codec::words(values.len())];
        let ranges = vectorised!(self.isa, {
            self.codec.encode(values, rows, ahead, message)
        });
        self.world.start_sum(message)?;
        self.in_flight.push_back(MicroBatch { ranges, slot, rows });
        Ok(())
    }

    /// Leaves the oldest micro-batch in `sums`.
    fn receive(&mut self) -> Result<Health, Error> {
        while let Some(MicroBatch { ranges, slot, rows }) = self.in_flight.pop_front() {
            let values = self.span(slot, rows).len();
            let (message, sums) = (
                &mut self.message[..Codec::words(values)],
                &mut self.sums[..values],
            );
            self.world.wait_sum(message)?;
            let decoded = vectorised!(self.isa, { self.codec.decode(message, ranges, rows, sums) });
            match decoded {
                Decoded::Values => return Ok(Health::Finite),
                Decoded::TooWide => return self.receive_exactly(slot, rows),
                Decoded::Resend => {}
            }
            // Sums are awaited in order, so the later ones are dropped and follow this one again.
            let later = self.in_flight.len();
            self.send(slot, rows, 0)?;
            for ahead in 1..=later {
                if let Some((slot, rows)) = self.drop_oldest()? {
                    self.send(slot, rows, ahead)?;
                }
            }
        }
        Ok(Health::Diverged)
    }

    /// Sums a micro-batch as floats, at twice the traffic or more, once nothing else is in flight.
    #[cold]
    fn receive_exactly(&mut self, slot: usize, rows: usize) -> Result<Health, Error> {
        let mut later = Vec::new();
        while let Some(dropped) = self.drop_oldest()? {
            later.push(dropped);
        }
        let partials = &self.partials[self.span(slot, rows)];
        let sums = &mut self.sums[..partials.len()];
        for (sum, &partial) in sums.iter_mut().zip(partials) {
            *sum = partial.into();
        }
        self.world.allreduce_f64(sums)?;
        if !sums.iter().all(|sum| sum.abs() <= LARGEST) {
            return Ok(Health::Diverged);
        }
        for (ahead, (slot, rows)) in later.into_iter().enumerate() {
            self.send(slot, rows, ahead)?;
        }
        Ok(Health::Finite)
    }

    /// Waits for the oldest sum and ignores it. Returns its slot and its number of rows.
    fn drop_oldest(&mut self) -> Result<Option<(usize, usize)>, Error> {
        let Some(flight) = self.in_flight.pop_front() else {
            return Ok(None);
        };
        let words = Codec::words(self.span(flight.slot, flight.rows).len());
        self.world.wait_sum(&mut self.message[..words])?;
        Ok(Some((flight.slot, flight.rows)))
    }
}
