//! Ranks on different CPUs stay in step only if the replicated arithmetic is the same on all.

use super::bias::Bias;
use super::residuals::{Residuals, Row, RowUpdate};
use crate::Family;
use crate::kernel::simd::Isa;
use crate::parallel::{Activations, Consumer};
use crate::solver::random::SplitMix64;

const ROWS: usize = 37;

/// Every number that a few visits of all rows produce, with all its digits.
fn visit(family: Family, isa: Isa, outputs: usize) -> String {
    let mut random = SplitMix64::new(5);
    let row = |row| Row {
        target: (row % 2) as f64,
        weight: 0.5 + row as f32 / 40.0,
        ..Row::default()
    };
    let bias = Bias::new(vec![0.25; outputs]);
    let mut residuals =
        Residuals::new(isa, family, (0..ROWS).map(row).collect(), bias, ROWS).unwrap();
    residuals.row_update = RowUpdate {
        stiffness: 0.3,
        variance_reduced: true,
        measure_slack: true,
    };
    let (rows, mut seen) = ((0..ROWS as u32).collect::<Vec<_>>(), String::new());
    for _ in 0..20 {
        let [live, snapshot, norms] = [outputs, outputs, 1].map(|per_row| {
            (0..ROWS * per_row)
                .map(|_| 20.0 * random.unit() - 8.0)
                .collect::<Vec<_>>()
        });
        let changes = residuals.consume(
            &rows,
            Activations {
                live: &live,
                snapshot: &snapshot,
                norms: &norms,
            },
        );
        seen += &format!("{changes:?}");
    }
    seen + &format!(
        "{:?} {:?} {:?}",
        residuals.totals, residuals.rows, residuals.bias.batch_gradient
    )
}

#[test]
fn residuals_are_the_same_bits_on_every_instruction_set() {
    let all = |isa| {
        [
            visit(Family::Logistic, isa, 1),
            visit(Family::Linear, isa, 1),
            visit(Family::Svm, isa, 1),
            visit(Family::Poisson, isa, 1),
            visit(Family::Softmax, isa, 19),
        ]
    };
    let portable = all(Isa::named("portable").unwrap());
    for isa in Isa::available() {
        assert!(all(isa) == portable, "{} differs", isa.name());
    }
}
