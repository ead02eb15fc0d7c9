//! Every kernel, on every instruction set here, against its portable twin and plain arithmetic.

use wiresum_data::{DenseMatrix, SparseMatrix};

use super::dense::DenseKernel;
use super::simd::Isa;
use super::sparse::SparseKernel;
use super::step::{Penalty, Step};
use super::traits::{Kernel, Partials};
use super::weight_table::{Curvature, CurvatureSample, WeightSet, WeightTable};

const ROWS: usize = 45;
const BATCH: usize = 15;
const STEP: Step = Step {
    learning_rate: 0.004,
    penalty: Penalty { l2: 0.01, l1: 0.02 },
    row_share: 1.0 / ROWS as f64,
    variance_reduced: true,
    look_ahead: true,
};

/// Rows of columns that are full, half full, rare and empty, in turn.
fn values(columns: usize, offset: f32) -> Vec<Vec<f32>> {
    let mut random = fastrand::Rng::with_seed(columns as u64);
    let mut value = |column: usize| match (column % 4, random.f32()) {
        (0, draw) => offset + draw,
        (1, draw) if draw < 0.5 => 3.0 * random.f32(),
        (2, draw) if draw < 0.04 => random.f32() - 2.0,
        _ => 0.0,
    };
    (0..ROWS)
        .map(|_| (0..columns).map(&mut value).collect())
        .collect()
}

fn matrices(values: &[Vec<f32>]) -> (DenseMatrix, SparseMatrix) {
    let columns = values[0].len();
    let mut sparse = SparseMatrix::with_capacity(ROWS, columns, 0).unwrap();
    for row in values {
        sparse.push_row(
            (0..)
                .zip(row.iter().copied())
                .filter(|&(_, value)| value != 0.0),
        );
    }
    (
        DenseMatrix::from_fn(ROWS, columns, |row, column| values[row][column]).unwrap(),
        sparse,
    )
}

/// Runs three epochs with made-up changes, and returns every number that the kernel gave.
fn exercise(
    (mut kernel, mut table): (impl Kernel, WeightTable),
    values: &[Vec<f32>],
    outputs: usize,
) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<_> = (0..ROWS as u32).collect();
    let weights: Vec<_> = (0..outputs * values[0].len())
        .map(|_| random.f32() - 0.5)
        .collect();
    table.import(&widened(&weights), 1.0);
    let all = CurvatureSample {
        rows: &rows,
        weights: &[1.0 / ROWS as f32; ROWS],
    };
    kernel.recondition(
        &mut table,
        &Curvature {
            all,
            few: all,
            mean_residual: &vec![0.0; outputs],
            l2: 0.01,
            precondition: true,
            complete: &|_| {},
        },
    );

    let mut seen = kernel.products(&table, 3, 4).to_vec();
    for _ in 0..3 {
        for batch in rows.chunks(BATCH) {
            let mut partials = vec![0.0; BATCH * Partials::per_row(outputs)];
            kernel.forward(
                &table,
                batch,
                &STEP,
                Partials::split(&mut partials, outputs),
            );
            let Partials { live, snapshot, .. } = Partials::split(&mut partials, outputs);
            assert_scores(&table, WeightSet::Live, values, batch, live);
            assert_scores(&table, WeightSet::Snapshot, values, batch, snapshot);
            seen.extend(partials.iter().map(|&value| f64::from(value)));

            let changes: Vec<_> = (0..BATCH * outputs).map(|_| random.f32() - 0.5).collect();
            let sum = |output: usize| {
                changes[output..]
                    .iter()
                    .step_by(outputs)
                    .map(|&change| f64::from(change))
                    .sum()
            };
            kernel.backward(&mut table, batch, &changes);
            kernel.step(
                &mut table,
                &STEP,
                BATCH,
                &(0..outputs).map(sum).collect::<Vec<_>>(),
            );
        }
        let sums = released(&mut kernel, &mut table).take_snapshot(true, &STEP);
        seen.extend([sums.penalty, sums.gap, sums.travel, sums.scaled_travel]);
    }
    seen.extend(
        table
            .export(WeightSet::Best, 1.0)
            .into_iter()
            .map(f64::from),
    );
    seen
}

/// The scores are those of the exported weights on the raw rows, less the centres'.
fn assert_scores(
    table: &WeightTable,
    version: WeightSet,
    values: &[Vec<f32>],
    batch: &[u32],
    scores: &[f32],
) {
    let (weights, centres) = (table.export(version, 1.0), table.centre_scores(version));
    for (index, &score) in scores.iter().enumerate() {
        let (row, output) = (
            &values[batch[index / centres.len()] as usize],
            index % centres.len(),
        );
        let terms = row.iter().zip(&weights[output * row.len()..]);
        let raw: f64 = terms
            .map(|(&value, &weight)| f64::from(value) * f64::from(weight))
            .sum();
        assert!(
            (f64::from(score) - (raw - centres[output])).abs() < 1e-4,
            "{score} for {raw} less {}",
            centres[output]
        );
    }
}

fn assert_close(ours: &[f64], twins: &[f64], case: &str) {
    assert_eq!(ours.len(), twins.len());
    for (index, (ours, twin)) in ours.iter().zip(twins).enumerate() {
        assert!(
            (ours - twin).abs() <= 1e-4 * (1.0 + twin.abs()),
            "{case}: number {index} is {ours}, not {twin}"
        );
    }
}

#[test]
fn vector_kernels_match_their_portable_twins() {
    for (columns, offset) in [
        (0, 0.0),
        (1, 0.0),
        (7, 1e5),
        (16, 0.0),
        (45, 0.0),
        (131, 1e5),
        (1100, 0.0),
    ] {
        let values = values(columns, offset);
        let (dense, sparse) = matrices(&values);
        for outputs in [1, 2, 3, 6, 10] {
            let dense = |isa| {
                exercise(
                    DenseKernel::new(isa, &dense, outputs).unwrap(),
                    &values,
                    outputs,
                )
            };
            let sparse = |isa| {
                exercise(
                    SparseKernel::new(isa, &sparse, outputs, BATCH).unwrap(),
                    &values,
                    outputs,
                )
            };
            let portable = Isa::named("portable").unwrap();
            for isa in Isa::available() {
                let case = format!("{}, {columns} columns, {outputs} outputs", isa.name());
                assert_close(&dense(isa), &dense(portable), &format!("dense {case}"));
                assert_close(&sparse(isa), &sparse(portable), &format!("sparse {case}"));
            }
        }
    }
}

#[test]
fn sparse_kernel_matches_the_dense_one_on_common_columns() {
    let common = |row: &Vec<f32>| row.chunks(4).flat_map(|four| [four[0], four[1]]).collect();
    let values: Vec<Vec<f32>> = values(40, 100.0).iter().map(common).collect();
    let (dense, sparse) = matrices(&values);
    let isa = Isa::available()[0];
    let dense = exercise(DenseKernel::new(isa, &dense, 2).unwrap(), &values, 2);
    let sparse = exercise(
        SparseKernel::new(isa, &sparse, 2, BATCH).unwrap(),
        &values,
        2,
    );
    assert_close(&sparse, &dense, "sparse against dense");
}

#[test]
fn unknown_kernel_is_refused_with_the_choices() {
    let message = Isa::named("neon").unwrap_err().to_string();
    assert!(
        message.contains("\"neon\"") && message.contains("portable"),
        "{message}"
    );
}

pub(super) fn widened(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// The table, for changes between passes.
pub(super) fn released<'t>(
    kernel: &mut impl Kernel,
    table: &'t mut WeightTable,
) -> &'t mut WeightTable {
    kernel.release(table);
    table
}
