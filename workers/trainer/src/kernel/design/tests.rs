//! The products against plain sums over the numbers that the shards were made of.

use std::ops::ControlFlow;

use wiresum_data::{DenseMatrix, ExtentSink, Matrix, RowShare, RowSink, Shard, SparseMatrix};

use super::matrix::{DesignMatrix, Operator, Power};
use crate::kernel::simd::Isa;

/// Column 0 has this offset, of which an `f32` keeps nothing else.
const OFFSET: f64 = 1.7e12;

/// Rows whose columns after the first are full, half full and empty, in turn.
pub(crate) fn numbers(rows: usize, columns: usize) -> Vec<Vec<f64>> {
    let mut random = fastrand::Rng::with_seed(columns as u64);
    let mut number = |column| match (column, column % 3) {
        (0, _) => OFFSET + f64::from(random.u16(..)),
        (_, 1) => random.f64() - 0.5,
        (_, 2) if random.bool() => 3.0 * random.f64(),
        _ => 0.0,
    };
    let mut row = |_| (0..columns).map(&mut number).collect();
    (0..rows).map(&mut row).collect()
}

/// Dense, then sparse.
pub(crate) fn shards(numbers: &[Vec<f64>]) -> [Shard; 2] {
    let (rows, columns) = (numbers.len(), numbers[0].len());
    let low = |number: f64| (number - f64::from(number as f32)) as f32;
    let dense = |part: &dyn Fn(f64) -> f32| {
        DenseMatrix::from_fn(rows, columns, |row, column| part(numbers[row][column])).unwrap()
    };
    let (mut sparse, mut lows) = (
        SparseMatrix::with_capacity(rows, columns, 0).unwrap(),
        Vec::new(),
    );
    for row in numbers {
        let entries = (0..).zip(row).filter(|(_, number)| **number != 0.0);
        lows.extend(entries.clone().map(|(_, &number)| low(number)));
        sparse.push_row(entries.map(|(column, &number)| (column, number as f32)));
    }
    let mut shards = [
        Shard::new(0, dense(&|number| number as f32)),
        Shard::new(0, sparse),
    ];
    shards[0].remainders = Some(dense(&low).values().to_vec());
    shards[1].remainders = Some(lows);
    shards
}

pub(crate) fn design(isa: Isa, shard: &Shard, outputs: usize) -> DesignMatrix<'_> {
    let mut design = DesignMatrix::new(isa, shard, None, outputs).unwrap();
    design.set_origin(0, OFFSET).unwrap();
    design
}

/// Checks all four products, and returns their results.
pub(crate) fn assert_products(
    operator: &dyn Operator,
    numbers: &[Vec<f64>],
    outputs: usize,
) -> Vec<f64> {
    let (rows, columns, mut seen) = (numbers.len(), numbers[0].len(), Vec::new());
    let mut random = fastrand::Rng::with_seed(3);
    for (power, exponent) in [(Power::Plain, 1), (Power::Squared, 2)] {
        for (forward, lines, span) in [(true, rows, columns), (false, columns, rows)] {
            let input: Vec<_> = (0..span * outputs).map(|_| random.f64() - 0.5).collect();
            let mut results = vec![f64::NAN; lines * outputs];
            match forward {
                true => operator.forward(power, &input, &mut results).unwrap(),
                false => operator.backward(power, &input, &mut results).unwrap(),
            }
            for (place, result) in results.iter().enumerate() {
                let (line, output) = (place / outputs, place % outputs);
                let terms = (0..span).map(|at| {
                    let (row, column) = if forward { (line, at) } else { (at, line) };
                    let value = numbers[row][column] - if column == 0 { OFFSET } else { 0.0 };
                    value.powi(exponent) * input[at * outputs + output]
                });
                let error = result - terms.clone().sum::<f64>();
                assert!(
                    error.abs() <= 1e-13 * terms.map(f64::abs).sum::<f64>(),
                    "{power:?}, forward {forward}, {rows} × {columns} × {outputs}: {error} at {place}"
                );
            }
            seen.extend(results);
        }
    }
    seen
}

#[test]
fn products_keep_the_digits_that_f32_loses_and_their_bits_on_every_cpu() {
    for (rows, columns, outputs) in [(1, 1, 1), (9, 7, 2), (6, 601, 1), (21, 300, 5)] {
        let numbers = numbers(rows, columns);
        for shard in shards(&numbers) {
            let on = |isa| assert_products(&design(isa, &shard, outputs), &numbers, outputs);
            let all: Vec<_> = Isa::available().into_iter().map(on).collect();
            assert!(all.iter().all(|results| *results == all[0]));
        }
    }
}

#[test]
fn plain_floats_give_what_they_give_with_remainders_of_zero() {
    let mut random = fastrand::Rng::with_seed(1);
    let matrix = DenseMatrix::from_fn(7, 21, |_, _| random.f32() - 0.5).unwrap();
    let input: Vec<_> = (0..21).map(|_| random.f64()).collect();
    let remainders = [None, Some(vec![0.0; matrix.values().len()])];
    let [plain, widened] = remainders.map(|remainders| {
        let mut shard = Shard::new(0, matrix.clone());
        shard.remainders = remainders;
        let design = DesignMatrix::new(Isa::available()[0], &shard, None, 1).unwrap();
        let (mut scores, mut gradient) = ([0.0; 7], [0.0; 21]);
        design.forward(Power::Plain, &input, &mut scores).unwrap();
        (design.backward(Power::Plain, &scores, &mut gradient)).unwrap();
        gradient
    });
    assert!(plain == widened && plain.iter().all(|&slope| slope != 0.0));
}

#[test]
fn packed_codes_count_as_the_values_of_their_grids() {
    let numbers = numbers(7, 700);
    let feed = |sink: &mut dyn RowSink| {
        for row in &numbers {
            (row.iter().enumerate()).for_each(|(column, &value)| sink.value(column, value));
            assert_eq!(sink.end_row(), ControlFlow::Continue(()));
        }
    };
    for bits in ["1", "2", "3", "8"] {
        let mut extents = ExtentSink::new(0..700).unwrap();
        feed(&mut extents);
        let packer = extents.packer(bits.parse().unwrap(), RowShare::ALL);
        let mut packer = packer.unwrap();
        feed(&mut packer);
        let shard = packer.finish();
        let Matrix::Packed(packed) = &shard.matrix else {
            panic!("a packer packs");
        };
        let value = |row, column: usize| packed.grids()[column].value(packed.code(row, column));
        let row = |row| (0..700).map(|column| value(row, column)).collect();
        let rounded: Vec<_> = (0..7).map(row).collect();
        assert_products(&design(Isa::available()[0], &shard, 3), &rounded, 3);
    }
}
