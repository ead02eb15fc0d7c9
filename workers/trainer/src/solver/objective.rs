//! The objective in `f64` on the file's own numbers, however the job is split.
//!
//! A *point* has a number for each output of each of this rank's columns, and then the bias, which
//! all ranks hold alike. It is in the problem's units, and the bias is that of the design's
//! origins.

use std::borrow::Cow;

use super::context::SolverContext;
use super::problem::Problem;
use crate::collectives::sum_wide;
use crate::kernel::select::gpu_operator;
use crate::kernel::{DesignMatrix, Operator, Power};
use crate::linalg::dot;
use crate::loss::LossFunction;
use crate::{Coefficients, Error};

/// This rank's part of a model for the raw features, in the user's units. Its weights lie as a
/// point's do, so the unused columns of a sparse shard take no room.
pub(super) struct Model {
    pub weights: Vec<f64>,
    pub bias: Vec<f64>,
}

pub(super) struct Objective<'a> {
    pub job: &'a SolverContext<'a>,
    pub problem: &'a Problem<'a>,
    pub design: DesignMatrix<'a>,
    /// Takes the products over from the design.
    pub accelerator: Option<Box<dyn Operator>>,

    /// Rows whose scores are scaled down, in their order, and by what. Usually there are none.
    pub tempered: Vec<(usize, f64)>,
    pub loss: LossFunction,
}

impl<'a> Objective<'a> {
    pub(super) fn new(job: &'a SolverContext<'a>) -> Result<Self, Error> {
        let design = DesignMatrix::new(job.isa, job.input.shard, job.usage()?, job.outputs);
        Ok(Self {
            job,
            problem: &job.problem,
            loss: job.problem.loss,
            design: job.world.all_succeed(design)?,
            accelerator: None,
            tempered: Vec::new(),
        })
    }

    /// Moves the products to this rank's GPU, if it has one that can take them. Every rank calls
    /// it, once the origins are set.
    pub(super) fn accelerate(&mut self) -> Result<(), Error> {
        let open = |gpu_rank| gpu_operator(gpu_rank, &self.design);
        let gpu = self.job.gpu_rank.map_or(Ok(None), open);
        self.accelerator = self.job.world.all_succeed(gpu)?;
        Ok(())
    }

    /// The numbers of a point that come before the bias.
    pub(super) fn weights(&self) -> usize {
        self.design.columns() * self.job.outputs
    }

    /// The data set's number for a column of the design.
    pub(super) fn feature(&self, column: usize) -> usize {
        self.job.input.shard.columns.start + self.design.shard_column(column)
    }

    /// Zeros, as long as a point.
    pub(super) fn new_point(&self) -> Result<Vec<f64>, Error> {
        self.job.zeros(self.weights() + self.job.outputs)
    }

    /// A zero for each output of each of this rank's rows.
    pub(super) fn new_scores(&self) -> Result<Vec<f64>, Error> {
        self.job
            .zeros(self.design.rows().saturating_mul(self.job.outputs))
    }

    /// The target of each of this rank's rows, and its weight in the mean loss.
    pub(super) fn rows(&self) -> impl Iterator<Item = (f64, f64)> + use<'a> {
        let (problem, rows) = (self.problem, self.job.input.targets.rows());
        let per_row = 1.0 / rows as f64;
        self.job.share.rows(rows).map(move |row| {
            let (target, weight) = problem.row(row);
            (target, weight * per_row)
        })
    }

    /// The largest value of any rank.
    pub(super) fn max_over_ranks(&self, values: impl Iterator<Item = f64>) -> Result<f64, Error> {
        let mine = values.fold(f64::NEG_INFINITY, f64::max);
        let all = self.job.world.allgather(&[mine])?.into_iter();
        Ok(all.fold(f64::NEG_INFINITY, f64::max))
    }

    /// The largest `size` of any rank's weights by their places, and the feature that has it.
    pub(super) fn largest_feature(
        &self,
        size: impl Fn(&Self, usize) -> f64,
    ) -> Result<(f64, usize), Error> {
        let sizes = (0..self.weights()).map(|place| (size(self, place), place));
        let (mine, place) = sizes.fold(
            (0.0, 0),
            |most, next| if next.0 > most.0 { next } else { most },
        );
        let most = self.max_over_ranks([mine].into_iter())?;
        let feature =
            (mine == most && most > 0.0).then(|| self.feature(place / self.job.outputs) as f64);
        Ok((most, self.max_over_ranks(feature.into_iter())? as usize))
    }

    /// The sums of `terms` over the places of a point, on all ranks.
    pub(super) fn sum_over_point<const N: usize>(
        &self,
        terms: impl Fn(usize) -> [f64; N],
    ) -> Result<[f64; N], Error> {
        let add = |mut sums: [f64; N], place| {
            (sums.iter_mut().zip(terms(place))).for_each(|(sum, term)| *sum += term);
            sums
        };
        let mut sums = (0..self.weights()).fold([0.0; N], add);
        self.job.sum_over_columns(&mut sums)?;
        Ok((self.weights()..self.weights() + self.job.outputs).fold(sums, add))
    }

    pub(super) fn dot(&self, first: &[f64], second: &[f64]) -> Result<f64, Error> {
        let (first, first_bias) = first.split_at(self.weights());
        let (second, second_bias) = second.split_at(self.weights());
        let mut sum = [dot(first, second)];
        self.job.sum_over_columns(&mut sum)?;
        Ok(sum[0] + dot(first_bias, second_bias))
    }

    fn operator(&self) -> &dyn Operator {
        self.accelerator.as_deref().unwrap_or(&self.design)
    }

    fn temper(&self, power: Power, of_rows: &mut [f64]) {
        for &(row, factor) in &self.tempered {
            let numbers = &mut of_rows[row * self.job.outputs..][..self.job.outputs];
            numbers
                .iter_mut()
                .for_each(|number| *number *= power.of(factor));
        }
    }

    /// The scores of a point: the forward pass, and one AllReduce where columns are split.
    pub(super) fn forward(
        &self,
        power: Power,
        point: &[f64],
        scores: &mut [f64],
    ) -> Result<(), Error> {
        let (weights, bias) = point.split_at(self.weights());
        let done = self.operator().forward(power, weights, scores);
        self.job.world.all_succeed(done)?;
        if self.job.splits_columns() {
            sum_wide(self.job.world, scores)?;
        }
        for scores in scores.chunks_exact_mut(bias.len()) {
            (scores.iter_mut().zip(bias)).for_each(|(score, bias)| *score += bias);
        }
        self.temper(power, scores);
        Ok(())
    }

    /// Its transpose: the backward pass, and one AllReduce where rows are split.
    pub(super) fn backward(
        &self,
        power: Power,
        of_rows: &[f64],
        point: &mut [f64],
    ) -> Result<(), Error> {
        let mut of_rows = Cow::Borrowed(of_rows);
        if !self.tempered.is_empty() {
            self.temper(power, of_rows.to_mut());
        }
        let (weights, bias) = point.split_at_mut(self.weights());
        let done = self.operator().backward(power, &of_rows, weights);
        self.job.world.all_succeed(done)?;
        bias.fill(0.0);
        for terms in of_rows.chunks_exact(bias.len()) {
            (bias.iter_mut().zip(terms)).for_each(|(sum, term)| *sum += term);
        }
        self.job.sum_over_rows(point)
    }

    pub(super) fn penalty(&self, point: &[f64]) -> Result<f64, Error> {
        let (penalty, weights) = (self.problem.penalty, &point[..self.weights()]);
        let term = |weight: &f64| (0.5 * penalty.l2 * weight.abs() + penalty.l1) * weight.abs();
        let mut sum = [weights.iter().map(term).sum()];
        self.job.sum_over_columns(&mut sum).map(|()| sum[0])
    }

    /// The objective of a point, or infinity if that is no number. It leaves the point's scores.
    pub(super) fn value(&self, point: &[f64], scores: &mut [f64]) -> Result<f64, Error> {
        self.forward(Power::Plain, point, scores)?;
        let rows = self.rows().zip(scores.chunks_exact(self.job.outputs));
        let losses =
            rows.map(|((target, weight), scores)| weight * self.loss.value(scores, target));
        let mut loss = [losses.sum()];
        self.job.sum_over_rows(&mut loss)?;
        Ok((loss[0] + self.penalty(point)?).min(f64::INFINITY))
    }

    /// Whether these scores put every row on its right side, so that no optimum exists.
    pub(super) fn separates(&self, scores: &[f64]) -> Result<bool, Error> {
        if !self.problem.may_separate() {
            return Ok(false);
        }
        let rows = self.rows().zip(scores.chunks_exact(self.job.outputs));
        let errors = rows
            .filter(|((_, weight), _)| *weight > 0.0)
            .map(|((target, _), scores)| -self.loss.margin(scores, target));
        Ok(self.max_over_ranks(errors)? < 0.0)
    }

    /// The place in [`Coefficients::weights`] of each of a point's weights.
    fn places(&self) -> impl Iterator<Item = usize> {
        let (outputs, width) = (self.job.outputs, self.job.input.shard.columns.len());
        (0..self.design.columns()).flat_map(move |column| {
            let first = self.design.shard_column(column);
            (0..outputs).map(move |output| output * width + first)
        })
    }

    /// What the origins add to each output's score.
    fn origin_scores(&self, point: &[f64]) -> Result<Vec<f64>, Error> {
        let mut scores = vec![0.0; self.job.outputs];
        for (column, weights) in point[..self.weights()].chunks(scores.len()).enumerate() {
            for (score, weight) in scores.iter_mut().zip(weights) {
                *score += self.design.origin(column) * weight;
            }
        }
        self.job.sum_over_columns(&mut scores).map(|()| scores)
    }

    /// A column that no row uses may lose its weights.
    pub(super) fn compact(&self, whole: &Coefficients) -> Model {
        Model {
            weights: self.places().map(|place| whole.weights[place]).collect(),
            bias: whole.bias.clone(),
        }
    }

    /// A model's weights as outputs × the shard's columns.
    pub(super) fn spread<T: Clone + Default>(&self, weights: impl Iterator<Item = T>) -> Vec<T> {
        // Pages that stay zero are never touched.
        let mut whole = vec![T::default(); self.job.outputs * self.job.input.shard.columns.len()];
        (self.places().zip(weights)).for_each(|(place, weight)| whole[place] = weight);
        whole
    }

    pub(super) fn import(&self, model: &Model) -> Result<Vec<f64>, Error> {
        assert_eq!(
            model.weights.len(),
            self.weights(),
            "kernels leave out the same columns"
        );
        let (mut point, units) = (self.new_point()?, self.problem.units.score);
        for (ours, theirs) in point.iter_mut().zip(&model.weights) {
            *ours = theirs / units.factor;
        }
        let shifts = self.origin_scores(&point)?;
        for (output, bias) in point[self.weights()..].iter_mut().enumerate() {
            *bias = units.inward(model.bias[output]) + shifts[output];
        }
        Ok(point)
    }

    pub(super) fn export(&self, point: &[f64]) -> Result<Model, Error> {
        let (units, (weights, bias)) = (self.problem.units.score, point.split_at(self.weights()));
        let biases = bias.iter().zip(self.origin_scores(point)?);
        Ok(Model {
            weights: weights.iter().map(|weight| weight * units.factor).collect(),
            bias: biases
                .map(|(bias, shift)| units.outward(bias - shift))
                .collect(),
        })
    }

    /// The point of the best bias without weights.
    pub(super) fn null_point(&self) -> Result<Vec<f64>, Error> {
        let mut point = self.new_point()?;
        point[self.weights()..].copy_from_slice(&self.problem.null_bias);
        Ok(point)
    }
}
