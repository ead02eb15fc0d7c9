//! The integer loops against their scalar twins, and the kernel against the dense one.

use wiresum_data::{Bits, DenseMatrix, ExtentSink, Matrix, RowShare, RowSink};

use super::blocks::MAX_BLOCK;
use super::integers::{IntegerLoops, MAX_ROWS};
use super::scalar::{Line, RowPair, TILE, WORDS};
use super::*;
use super::{PackedKernel, WAITING};
use crate::kernel::dense::DenseKernel;
use crate::kernel::simd::Isa;
use crate::kernel::step::{Penalty, Step};
use crate::kernel::tests::{released, widened};
use crate::kernel::traits::{Kernel, Partials};
use crate::kernel::weight_table::{Curvature, CurvatureSample, WeightSet, WeightTable};

const ROWS: usize = 150;
const STEP: Step = Step {
    learning_rate: 1e-4,
    penalty: Penalty { l2: 0.01, l1: 0.02 },
    row_share: 1.0 / ROWS as f64,
    variance_reduced: true,
    look_ahead: true,
};

#[test]
fn integer_loops_match_their_scalar_twins_exactly() {
    let mut random = fastrand::Rng::with_seed(1);
    for (width, case) in [1, 2, 4, 8]
        .into_iter()
        .flat_map(|width| (0..12).map(move |case| (width, case)))
    {
        // The last cases have the largest codes and factors, and the most rows.
        let extreme = case >= 8;
        let mut number = || {
            if extreme {
                -32_767
            } else {
                random.i16(-32_767..)
            }
        };
        let (lines, columns) = (1 + case % 4, (1 + case % 4) * WORDS * 16 / width);
        let word = |number: i16| if extreme { u16::MAX } else { number as u16 };
        let rows: [[Line; 4]; 5] =
            [(); 5].map(|()| [(); 4].map(|()| [(); WORDS].map(|()| word(number()))));
        let weights = [(); 2].map(|()| (0..columns).map(|_| number()).collect::<Vec<_>>());
        let pair = |pair: usize| RowPair {
            rows: [&rows[pair % 5], &rows[pair * pair % 5]],
            factors: [number(), number()],
        };
        let pairs: Vec<_> = (0..if extreme { MAX_ROWS / 2 } else { case })
            .map(pair)
            .collect();
        let run = |integers: &IntegerLoops| {
            let tile = std::array::from_fn(|row| &rows[row][..lines]);
            let mut sums = vec![7; columns];
            integers.sums(&pairs, 4 - lines, &mut sums);
            (
                integers.dots(tile, [&weights[0], &weights[1]], [std::ptr::null(); TILE]),
                sums,
            )
        };
        let all = IntegerLoops::available(Isa::available()[0], width);
        for integers in &all {
            assert_eq!(
                run(integers),
                run(&all[all.len() - 1]),
                "{}, width {width}",
                integers.name
            );
        }
    }
}

fn pack(bits: Bits, columns: usize, value: impl Fn(usize, usize) -> f32) -> PackedMatrix {
    let replay = |sink: &mut dyn RowSink| {
        for row in 0..ROWS {
            (0..columns).for_each(|column| sink.value(column, value(row, column).into()));
            assert!(sink.end_row().is_continue());
        }
    };
    let mut extents = ExtentSink::new(0..columns).unwrap();
    replay(&mut extents);
    let mut packer = extents.packer(bits, RowShare::ALL).unwrap();
    replay(&mut packer);
    match packer.finish().matrix {
        Matrix::Packed(matrix) => matrix,
        other => panic!("{other:?}"),
    }
}

/// Columns that are signed, mostly zero, far from zero, tiny and constant, in turn.
fn mixed(row: usize, column: usize) -> f32 {
    let draw = fastrand::Rng::with_seed((row << 20 | column) as u64).f32();
    [
        draw - 0.5,
        (draw - 0.8).max(0.0),
        draw + 50.0,
        draw * 1e-3,
        3.0,
    ][column % 5]
}

/// Runs two epochs with made-up changes, and returns what the kernel gave, kind by kind.
fn exercise(
    (mut kernel, mut table): (impl Kernel, WeightTable),
    columns: usize,
    outputs: usize,
    precondition: bool,
) -> [Vec<f32>; 4] {
    let mut random = fastrand::Rng::with_seed(2);
    let rows: Vec<_> = (0..ROWS as u32).collect();
    let weights: Vec<_> = (0..outputs * columns)
        .map(|_| 0.1 * (random.f32() - 0.5))
        .collect();
    table.import(&widened(&weights), 1.0);
    let [mut scores, mut norms, mut products] = [const { Vec::new() }; 3];
    for _ in 0..2 {
        let weights: Vec<_> = rows.iter().map(|_| random.f32() / ROWS as f32).collect();
        let all = CurvatureSample {
            rows: &rows,
            weights: &weights,
        };
        kernel.recondition(
            &mut table,
            &Curvature {
                all,
                few: all,
                mean_residual: &vec![0.01; outputs],
                l2: 0.01,
                precondition,
                complete: &|_| {},
            },
        );
        products.extend(kernel.products(&table, 3, 4).map(|product| product as f32));
        // The first batch is longer than the backward pass waits for, and neither is whole tiles.
        for batch in rows.chunks(WAITING + 37) {
            let mut partials = vec![0.0; batch.len() * Partials::per_row(outputs)];
            kernel.forward(
                &table,
                batch,
                &STEP,
                Partials::split(&mut partials, outputs),
            );
            norms.extend(partials.drain(2 * outputs * batch.len()..));
            scores.extend(partials);
            let changes: Vec<_> = (0..batch.len() * outputs)
                .map(|_| random.f32() - 0.5)
                .collect();
            let sum =
                |output: usize| f64::from(changes[output..].iter().step_by(outputs).sum::<f32>());
            kernel.backward(&mut table, batch, &changes);
            kernel.step(
                &mut table,
                &STEP,
                batch.len(),
                &(0..outputs).map(sum).collect::<Vec<_>>(),
            );
        }
        released(&mut kernel, &mut table).take_snapshot(true, &STEP);
    }
    [scores, norms, products, table.export(WeightSet::Live, 1.0)]
}

#[test]
fn it_matches_the_dense_kernel_on_the_rounded_values() {
    for (bits, (columns, outputs)) in Bits::reduced()
        .flat_map(|bits| [(0, 1), (3, 1), (45, 3), (2200, 2)].map(|size| (bits, size)))
    {
        let packed = pack(bits, columns, mixed);
        let dense =
            DenseMatrix::from_fn(ROWS, columns, |row, column| packed.value(row, column)).unwrap();
        for (isa, precondition) in Isa::available()
            .into_iter()
            .flat_map(|isa| [(isa, true), (isa, false)])
        {
            let ours = exercise(
                PackedKernel::new(isa, &packed, outputs).unwrap(),
                columns,
                outputs,
                precondition,
            );
            let twins = exercise(
                DenseKernel::new(isa, &dense, outputs).unwrap(),
                columns,
                outputs,
                precondition,
            );
            for (kind, (ours, twins)) in ours.iter().zip(twins).enumerate() {
                let largest = twins.iter().fold(0.0, |most, twin| twin.abs().max(most));
                for (ours, twin) in ours.iter().zip(twins) {
                    assert!(
                        (ours - twin).abs() <= 3e-4 * largest,
                        "{}, {bits} bits, {columns} columns, kind {kind}: {ours}, not {twin}",
                        isa.name()
                    );
                }
            }
        }
    }
}

fn first_score(kernel: &mut PackedKernel<'_>, table: &WeightTable) -> f32 {
    let mut partials = [0.0; 3];
    kernel.forward(table, &[0], &STEP, Partials::split(&mut partials, 1));
    partials[0]
}

#[test]
fn the_largest_codes_and_weights_do_not_overflow_a_block() {
    const COLUMNS: usize = 2 * MAX_BLOCK;
    for bits in Bits::reduced() {
        let packed = pack(bits, COLUMNS, |row, _| f32::from(row == 0));
        let (mut kernel, mut table) = PackedKernel::new(Isa::available()[0], &packed, 1).unwrap();
        table.import(&[1.0; COLUMNS], 1.0);
        // Row 0 is the origin, so a sum that wrapped would be thousands away from this.
        assert!(first_score(&mut kernel, &table).abs() < 0.1, "{bits} bits");
    }
}

#[test]
fn weights_and_changes_that_are_no_numbers_show_in_the_scores() {
    let packed = pack(Bits::new(4).unwrap(), 5, mixed);
    for bad in [f32::NAN, f32::INFINITY] {
        let (mut kernel, mut table) = PackedKernel::new(Isa::available()[0], &packed, 1).unwrap();
        kernel.backward(&mut table, &[1, 2], &[1.0, bad]);
        kernel.step(&mut table, &STEP, 2, &[bad.into()]);
        assert!(!first_score(&mut kernel, &table).is_finite());
        released(&mut kernel, &mut table).import(&[0.0, bad.into(), 0.0, 0.0, 0.0], 1.0);
        assert!(!first_score(&mut kernel, &table).is_finite());
    }
}
