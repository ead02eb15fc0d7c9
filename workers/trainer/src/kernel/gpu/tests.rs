//! The GPU kernels against those of the CPU, at sizes that fill no tile, and on failing devices.

use std::time::Duration;

use wiresum_data::{DenseMatrix, SparseMatrix};

use super::GpuKernel;
use super::context::GpuContext;
use super::operator::GpuOperator;
use super::*;
use crate::batching::BatchPlan;
use crate::kernel::dense::DenseKernel;
use crate::kernel::design::tests as design;
use crate::kernel::simd::Isa;
use crate::kernel::sparse::SparseKernel;
use crate::kernel::step::{Penalty, Step};
use crate::kernel::tests::{released, widened};
use crate::kernel::traits::{Kernel, Partials};
use crate::kernel::weight_table::{Curvature, CurvatureSample, WeightSet, WeightTable};
use crate::{Error, Family, Settings};

fn context() -> Option<GpuContext> {
    let context = GpuContext::open(0);
    let needed = "a Vulkan driver, such as mesa-vulkan-drivers";
    wiresum_testkit::require(context.is_ok(), needed).then(|| context.unwrap())
}

#[derive(Clone, Copy, Debug)]
struct Case {
    rows: usize,
    columns: usize,
    outputs: usize,
    batch: usize,
    micro_batch: usize,
    /// Stands for a GPU with smaller bindings.
    most_words: usize,
}

const SMALL: Case = Case {
    rows: 45,
    columns: 7,
    outputs: 1,
    batch: 19,
    micro_batch: 5,
    most_words: usize::MAX,
};

impl Case {
    /// Dense, then sparse. Columns are far from zero, half full, rare and empty, in turn.
    fn matrices(self) -> [Matrix; 2] {
        let mut random = fastrand::Rng::with_seed(self.columns as u64);
        let mut dense = DenseMatrix::zeros(self.rows, self.columns).unwrap();
        let mut sparse = SparseMatrix::with_capacity(self.rows, self.columns, 0).unwrap();
        for row in 0..self.rows {
            for (column, value) in dense.row_mut(row).iter_mut().enumerate() {
                *value = match (column % 4, random.f32()) {
                    (0, draw) => 1e4 + draw,
                    (1, draw) if draw < 0.5 => 3.0 * random.f32(),
                    (2, draw) if draw < 0.04 => random.f32() - 2.0,
                    _ => 0.0,
                };
            }
            let entries = (0..).zip(dense.row(row).iter().copied());
            sparse.push_row(entries.filter(|&(_, value)| value != 0.0));
        }
        [dense.into(), sparse.into()]
    }

    fn on_gpu(
        self,
        mut context: GpuContext,
        matrix: &Matrix,
    ) -> Result<(GpuKernel<'_>, WeightTable), Error> {
        context.most_words = context.most_words.min(self.most_words);
        let mut settings = Settings::new(Family::Softmax);
        (settings.batch, settings.micro_batch) = (Some(self.batch), Some(self.micro_batch));
        let size = crate::batching::ProblemSize {
            rows: self.rows,
            outputs: self.outputs,
            ranks: 2,
            values_per_row: 1,
        };
        let plan = BatchPlan::new(size, &settings);
        GpuKernel::on(
            context,
            Isa::available()[0],
            matrix,
            self.outputs,
            plan.gpu_sizes(),
        )
    }

    fn on_cpu(self, matrix: &Matrix) -> Vec<f32> {
        let (isa, outputs) = (Isa::available()[0], self.outputs);
        match matrix {
            Matrix::Dense(dense) => self.run(&mut DenseKernel::new(isa, dense, outputs).unwrap()),
            Matrix::Sparse(sparse) => {
                self.run(&mut SparseKernel::new(isa, sparse, outputs, self.batch).unwrap())
            }
            Matrix::Packed(_) => unreachable!("the cases are of floats"),
        }
    }

    fn step(self, epoch: usize) -> Step {
        Step {
            learning_rate: 0.1 / self.batch as f64,
            penalty: Penalty { l2: 0.01, l1: 0.02 },
            row_share: 1.0 / self.rows as f64,
            variance_reduced: epoch > 0,
            look_ahead: epoch > 1,
        }
    }

    /// Runs three epochs with made-up changes. Returns all partials, and each epoch's weights.
    fn run(self, (kernel, table): &mut (impl Kernel, WeightTable)) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |count| (0..count).map(|_| random.f32() - 0.5).collect::<Vec<_>>();
        table.import(&widened(&draw(self.outputs * self.columns)), 1.0);
        let order: Vec<_> = (0..self.rows as u32).rev().collect();
        let all = CurvatureSample {
            rows: &order,
            weights: &vec![1.0 / self.rows as f32; self.rows],
        };
        kernel.recondition(
            table,
            &Curvature {
                all,
                few: all,
                mean_residual: &vec![0.0; self.outputs],
                l2: 0.01,
                precondition: true,
                complete: &|_| {},
            },
        );
        let mut seen = Vec::new();
        for step in (0..3).map(|epoch| self.step(epoch)) {
            let mut done = 0;
            for batch in order.chunks(self.batch) {
                let mut sums = vec![0.0; self.outputs];
                for rows in batch.chunks(self.micro_batch) {
                    seen.extend(self.forward(kernel, table, &order[done..], rows.len()));
                    let changes = draw(rows.len() * self.outputs);
                    for (index, &change) in changes.iter().enumerate() {
                        sums[index % self.outputs] += f64::from(change);
                    }
                    kernel.backward(table, rows, &changes);
                    done += rows.len();
                }
                kernel.step(table, &step, batch.len(), &sums);
            }
            released(kernel, table).take_snapshot(true, &step);
            seen.extend(table.export(WeightSet::Live, 1.0));
        }
        // Rows that are scored without a step, and then others than were announced.
        seen.extend(self.forward(kernel, table, &order, self.rows / 2));
        seen.extend(self.forward(kernel, table, &order, self.rows));
        seen
    }

    fn forward(
        self,
        kernel: &mut impl Kernel,
        table: &WeightTable,
        upcoming: &[u32],
        rows: usize,
    ) -> Vec<f32> {
        let mut partials = vec![0.0; rows * Partials::per_row(self.outputs)];
        let out = Partials::split(&mut partials, self.outputs);
        kernel.forward(table, upcoming, &self.step(0), out);
        partials
    }

    fn assert_matches_the_cpu(self) {
        for matrix in self.matrices() {
            let Some(context) = context() else { return };
            let mut kernel = self.on_gpu(context, &matrix).unwrap();
            let (ours, twins) = (self.run(&mut kernel), self.on_cpu(&matrix));
            kernel.0.check().unwrap();
            assert_eq!(ours.len(), twins.len());
            // Rounding errors grow with the terms of a score, which cancel.
            let floor = (self.columns as f32).sqrt();
            // The CPU adds a row's terms in one long chain.
            let share = 1e-4 + 2e-10 * self.columns as f32;
            for (index, (ours, twin)) in ours.iter().zip(twins).enumerate() {
                assert!(
                    (ours - twin).abs() <= share * (floor + twin.abs()),
                    "{} on {self:?}: number {index} is {ours}, not {twin}",
                    kernel.0.name
                );
            }
        }
    }
}

#[test]
fn kernels_match_the_cpu_at_sizes_that_fill_no_tile() {
    for (columns, outputs) in [
        (0, 1),
        (1, 1),
        (65, 1),
        (2500, 1),
        (7, 3),
        (333, 3),
        (131, 19),
    ] {
        Case {
            columns,
            outputs,
            ..SMALL
        }
        .assert_matches_the_cpu();
    }
}

#[test]
fn a_shard_larger_than_a_binding_is_cut_into_panels() {
    for outputs in [1, 3] {
        Case {
            columns: 300,
            outputs,
            most_words: 1500,
            ..SMALL
        }
        .assert_matches_the_cpu();
    }
}

#[test]
fn a_batch_larger_than_a_dispatch_matches_the_cpu() {
    Case {
        rows: 9000,
        batch: 8500,
        micro_batch: 1500,
        ..SMALL
    }
    .assert_matches_the_cpu();
}

#[test]
#[ignore = "slow: run by make test-all"]
fn the_widest_panel_and_a_tall_batch_match_the_cpu() {
    let wide = Case {
        rows: 3,
        columns: 1 << 21,
        batch: 3,
        micro_batch: 2,
        ..SMALL
    };
    let tall = Case {
        rows: 70_000,
        columns: 2,
        batch: 70_000,
        micro_batch: 512,
        ..SMALL
    };
    wide.assert_matches_the_cpu();
    tall.assert_matches_the_cpu();
}

#[test]
fn sparse_results_repeat_bit_for_bit_even_when_the_stamps_wrap() {
    let case = Case {
        rows: 400,
        columns: 40,
        batch: 200,
        micro_batch: 50,
        ..SMALL
    };
    let [_, matrix] = case.matrices();
    let run = |stamp| {
        let mut kernel = case.on_gpu(context()?, &matrix).unwrap();
        kernel.0.gpu.stamp = stamp;
        Some(case.run(&mut kernel))
    };
    assert_eq!(run(0), run((1 << 24) - 3));
}

#[test]
fn too_many_rows_are_refused_with_the_limit() {
    let tall = Case {
        rows: 3000,
        most_words: 2000,
        ..SMALL
    };
    let batchy = Case {
        rows: 900,
        batch: 900,
        ..tall
    };
    for (case, advice) in [(tall, "the data has 3000"), (batchy, "smaller --batch")] {
        for matrix in case.matrices() {
            let Some(context) = context() else { return };
            let message = case.on_gpu(context, &matrix).err().unwrap().to_string();
            assert!(
                message.contains("at most") && message.contains(advice),
                "{message}"
            );
        }
    }
}

/// Breaks the device after a good run, and returns the error that a second run leaves.
fn error_after(case: Case, break_it: impl Fn(&mut GpuContext)) -> Option<String> {
    let [matrix, _] = case.matrices();
    let mut kernel = case.on_gpu(context()?, &matrix).unwrap();
    assert!(case.run(&mut kernel).iter().all(|value| value.is_finite()));
    break_it(&mut kernel.0.gpu.context);
    assert!(case.run(&mut kernel).iter().any(|value| value.is_nan()));
    Some(kernel.0.check().unwrap_err().to_string())
}

#[test]
fn a_lost_device_gives_no_numbers_and_then_the_cause() {
    if let Some(message) = error_after(SMALL, |context| context.device.destroy()) {
        assert!(message.contains("was lost"), "{message}");
    }
}

#[test]
fn a_device_that_does_not_answer_in_time_is_given_up() {
    let case = Case {
        columns: 20_000,
        ..SMALL
    };
    if let Some(message) = error_after(case, |context| context.timeout = Duration::ZERO) {
        assert!(message.contains("has not answered"), "{message}");
    }
}

#[test]
fn products_in_f64_keep_their_digits_in_blocks_of_any_size() {
    let whole = usize::MAX;
    let cases = [
        (1, 1, 1, whole),
        (300, 70, 1, whole),
        (9, 130, 6, whole),
        (90, 50, 3, 200),
    ];
    for (rows, columns, outputs, most_words) in cases {
        let numbers = design::numbers(rows, columns);
        for shard in design::shards(&numbers) {
            let Some(mut context) = context() else { return };
            if !wiresum_testkit::require(context.has_f64(), "a GPU with f64") {
                return;
            }
            context.most_words = context.most_words.min(most_words);
            let on_host = design::design(Isa::available()[0], &shard, outputs);
            let operator = GpuOperator::on(context, &on_host, outputs).unwrap();
            design::assert_products(&operator, &numbers, outputs);
        }
    }
}
