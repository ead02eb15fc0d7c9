//! The solver's steps that depend on how the job is split.
//!
//! Under data parallelism a rank is a *replica*: it steps all weights, with the gradient of all
//! ranks, but visits only its own rows. Rank `r` of `n` has the places `r`, `r + n` and so on of an
//! epoch's order, so every batch is shared evenly. The solver numbers rows as the data set does,
//! and the kernel as its shard does.

use std::cell::OnceCell;
use std::ops::Range;

use wiresum_data::RowShare;

use super::residuals::{EpochTotals, Residuals};
use crate::Error;
use crate::archive::StateVisitor;
use crate::kernel::{
    Curvature, CurvatureSample, Gradient, Kernel, Partials, Products, Step, WeightTable,
};
use crate::memory::filled;
use crate::parallel::{Activations, Consumer, Extras, GradientSum, Health, LARGEST, Pipeline};
use crate::solver::context::SolverContext;
use crate::solver::random::SplitMix64;

/// Takes batches through a kernel, however the job is split.
pub(super) struct Batches<'a> {
    pub job: &'a SolverContext<'a>,
    pub pipeline: Pipeline<'a>,
    pub replica: Option<Replica>,
    /// This epoch's order of the shard's rows.
    pub order: Vec<u32>,
}

pub(super) struct Replica {
    share: RowShare,
    ranks: usize,
    outputs: usize,
    sum: GradientSum,
    /// Whether the state of other ranks' rows is up to date here.
    pub knows_all_rows: bool,
    /// A micro-batch: its rows as the data set numbers them, its partials, and those as `f64`.
    rows: Vec<u32>,
    partials: Vec<f32>,
    activations: Vec<f64>,
}

fn gradient<'t>(kernel: &'t mut dyn Kernel, table: &'t mut WeightTable) -> Gradient<'t> {
    let gradient = kernel.gradient(table);
    gradient.expect("Parallel::check lets only kernels that show their gradient be replicas")
}

impl Replica {
    fn new(
        job: &SolverContext<'_>,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
    ) -> Result<Self, Error> {
        let world = job.world;
        let (ranks, size) = (world.size, job.plan.micro_batch);
        let values = size * Partials::per_row(job.outputs);
        let replica = GradientSum::new(job.isa, &gradient(kernel, table), ranks).and_then(|sum| {
            Ok(Self {
                share: job.share,
                ranks,
                outputs: job.outputs,
                sum,
                knows_all_rows: true,
                rows: filled(size, 0)?,
                partials: filled(values, 0.0)?,
                activations: filled(values, 0.0)?,
            })
        });
        let replica = world.all_succeed(replica)?;
        gradient(kernel, table).share_origins(|origins| world.broadcast_chunked(0, origins))?;
        Ok(replica)
    }

    /// The shard's number for a row, if it is this rank's.
    pub(super) fn local(&self, row: u32) -> Option<u32> {
        let local = row as usize / self.ranks;
        (self.share.row(local) == row as usize).then_some(local as u32)
    }

    /// Runs the first `length` of `upcoming`, which needs no other rank.
    fn run(
        &mut self,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
        step: &Step,
        (upcoming, length): (&[u32], usize),
        consumer: &mut dyn Consumer,
    ) -> Health {
        let size = self.rows.len();
        for (number, local) in upcoming[..length].chunks(size).enumerate() {
            let rows = &mut self.rows[..local.len()];
            for (row, &local) in rows.iter_mut().zip(local) {
                *row = self.share.row(local as usize) as u32;
            }
            consumer.expect(rows);
            let partials = &mut self.partials[..rows.len() * Partials::per_row(self.outputs)];
            let out = Partials::split(partials, self.outputs);
            kernel.forward(table, &upcoming[number * size..], step, out);

            let mut finite = true;
            for (activation, &partial) in self.activations.iter_mut().zip(&*partials) {
                *activation = partial.into();
                finite &= activation.abs() <= LARGEST;
            }
            if !finite {
                return Health::Diverged;
            }
            let activations = Activations::split(&self.activations, rows.len(), self.outputs);
            if let Some(changes) = consumer.consume(rows, activations) {
                kernel.backward(table, local, changes);
            }
        }
        Health::Finite
    }

    pub(super) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            sum,
            share: _,
            ranks: _,
            outputs: _,
            knows_all_rows: _,
            rows: _,
            partials: _,
            activations: _,
        } = self;
        sum.visit(state);
    }

    fn own_part(&self, sample: CurvatureSample<'_>) -> (Vec<u32>, Vec<f32>) {
        let pairs = sample.rows.iter().zip(sample.weights);
        pairs
            .filter_map(|(&row, &weight)| Some((self.local(row)?, weight)))
            .unzip()
    }
}

impl<'a> Batches<'a> {
    pub(super) fn new(
        job: &'a SolverContext<'a>,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
    ) -> Result<Self, Error> {
        let replica = job.replicated.then(|| Replica::new(job, kernel, table));
        Ok(Self {
            job,
            replica: replica.transpose()?,
            pipeline: Pipeline::new(job.world, job.isa, &job.plan, job.outputs)?,
            order: (0..job.input.shard.rows as u32).collect(),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        let message = self.replica.as_ref().map(|replica| replica.sum.bytes());
        size_of_val(&*self.order) + message.unwrap_or(0)
    }

    /// Rows whose numbers differ by a multiple of this lie on one rank.
    pub(super) fn shares(&self) -> u32 {
        self.replica.as_ref().map_or(1, |replica| replica.ranks) as u32
    }

    pub(super) fn shuffle(&mut self, random: &mut SplitMix64, run: usize) {
        match self.replica {
            None => random.order_rows(&mut self.order, run),
            Some(_) => random
                .branch(self.job.world.rank)
                .order_rows(&mut self.order, run),
        }
    }

    /// Runs these places of the order. A replica's answer holds for its own rows only.
    pub(super) fn run(
        &mut self,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
        step: &Step,
        places: Range<usize>,
        consumer: &mut dyn Consumer,
    ) -> Result<Health, Error> {
        let Some(replica) = &mut self.replica else {
            let rows = &self.order[places.start..];
            return self
                .pipeline
                .run(kernel, table, step, rows, places.len(), consumer);
        };
        replica.knows_all_rows = false;
        let [start, end] = [places.start, places.end].map(|place| replica.share.count(place));
        Ok(replica.run(
            kernel,
            table,
            step,
            (&self.order[start..], end - start),
            consumer,
        ))
    }

    /// Completes the gradient of a batch of `rows` rows, and the damping since it was `damping`.
    pub(super) fn sum_gradient(
        &mut self,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
        residuals: &mut Residuals,
        (rows, damping): (usize, f64),
        health: Health,
    ) -> Result<Health, Error> {
        let Some(replica) = &mut self.replica else {
            return Ok(health);
        };
        let mut added = residuals.totals.damping - damping;
        let extras = Extras {
            bias: &mut residuals.bias.batch_gradient,
            bias_scale: residuals.bias.norm.sqrt(),
            damping: &mut added,
            rows,
            health,
        };
        let health = replica
            .sum
            .run(self.job.world, gradient(kernel, table), extras)?;
        residuals.totals.damping = damping + added;
        Ok(health)
    }

    /// Completes sums over this rank's columns. Replicas take those of rank 0.
    pub(super) fn sum_over_columns(&mut self, values: &mut [f64]) -> Result<(), Error> {
        match self.replica {
            Some(_) => self.job.world.broadcast(0, values),
            None => self.job.world.allreduce_f64(values),
        }
    }

    /// Completes an epoch's totals. The damping is complete already.
    pub(super) fn sum_totals(&mut self, totals: &mut EpochTotals) -> Result<(), Error> {
        let EpochTotals {
            loss,
            slack,
            travel,
            undamped_travel,
            smoothness,
            damping: _,
        } = totals;
        let fields = [loss, slack, travel, undamped_travel, smoothness];
        let mut sums = fields.each_ref().map(|field| **field);
        self.job.sum_over_rows(&mut sums)?;
        for (field, sum) in fields.into_iter().zip(sums) {
            *field = sum;
        }
        Ok(())
    }

    /// [`Kernel::recondition`], by the rows of all ranks.
    pub(super) fn recondition(
        &mut self,
        kernel: &mut dyn Kernel,
        table: &mut WeightTable,
        curvature: &Curvature<'_>,
    ) -> Result<(), Error> {
        let Some(replica) = &self.replica else {
            kernel.recondition(table, curvature);
            return Ok(());
        };
        let [all, few] = [curvature.all, curvature.few].map(|sample| replica.own_part(sample));
        let [all, few] = [&all, &few].map(|(rows, weights)| CurvatureSample { rows, weights });
        let failure = OnceCell::new();
        let complete = |values: &mut [f64]| {
            if failure.get().is_none()
                && let Err(error) = self.job.sum_over_rows(values)
            {
                failure.get_or_init(|| error);
            }
        };
        kernel.recondition(
            table,
            &Curvature {
                all,
                few,
                complete: &complete,
                ..*curvature
            },
        );
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// This rank's share of [`Kernel::products`]. Where two rows lie on different ranks, the
    /// second gives way to the nearest after it that lies with the first.
    pub(super) fn products(
        &self,
        kernel: &dyn Kernel,
        table: &WeightTable,
        first: u32,
        second: u32,
    ) -> Products {
        let Some(replica) = &self.replica else {
            return kernel.products(table, first, second);
        };
        let second = replica.share.count(second as usize);
        replica.local(first).map_or([0.0; 3], |first| {
            kernel.products(table, first, (second % self.order.len()) as u32)
        })
    }
}
