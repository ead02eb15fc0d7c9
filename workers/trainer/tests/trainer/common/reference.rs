//! The objective and its minimum in `f64`, by coordinate descent. It shares nothing with the trainer.

use wiresum_trainer::{Coefficients, Family, Settings};

use super::{Data, dot};

/// A row's loss, and its first and second derivative by one score.
fn loss(family: Family, scores: &[f64], y: f64, output: usize) -> [f64; 3] {
    let (z, sign) = (scores[output], 2.0 * y - 1.0);
    match family {
        Family::Logistic => {
            let p = 1.0 / (1.0 + (-z).exp());
            [
                (-sign * z).max(0.0) + (-z.abs()).exp().ln_1p(),
                p - y,
                p * (1.0 - p),
            ]
        }
        Family::Linear => [0.5 * (z - y).powi(2), z - y, 1.0],
        Family::Svm => {
            let shortfall = (1.0 - sign * z).max(0.0);
            [
                shortfall.powi(2),
                -2.0 * sign * shortfall,
                if shortfall > 0.0 { 2.0 } else { 0.0 },
            ]
        }
        Family::Poisson => [z.exp() - y * z, z.exp() - y, z.exp()],
        _ => {
            let total: f64 = scores.iter().map(|score| score.exp()).sum();
            let p = z.exp() / total;
            [
                total.ln() - scores[y as usize],
                p - f64::from(output == y as usize),
                p * (1.0 - p),
            ]
        }
    }
}

fn row_weight(data: &Data, settings: &Settings, row: usize) -> f64 {
    let class_weight = settings
        .class_weights
        .as_ref()
        .map_or(1.0, |weights| weights[data.target(row) as usize]);
    class_weight / data.rows.len() as f64
}

fn total(data: &Data, settings: &Settings, scores: &[Vec<f64>], weights: &[f64]) -> f64 {
    let losses = scores.iter().enumerate().map(|(row, scores)| {
        row_weight(data, settings, row) * loss(settings.family, scores, data.target(row), 0)[0]
    });
    let penalties = weights
        .iter()
        .map(|weight| 0.5 * settings.l2 * weight * weight + settings.l1 * weight.abs());
    losses.sum::<f64>() + penalties.sum::<f64>()
}

pub fn objective(data: &Data, settings: &Settings, model: &Coefficients) -> f64 {
    let weights = &model.weights;
    let scores = |row: &Vec<f32>| -> Vec<f64> {
        let biases = model.bias.iter().enumerate();
        biases
            .map(|(output, &bias)| dot(&weights[output * row.len()..], row) + bias)
            .collect()
    };
    total(
        data,
        settings,
        &data.rows.iter().map(scores).collect::<Vec<_>>(),
        weights,
    )
}

pub struct Optimum {
    /// The objective of the best bias without weights.
    pub null: f64,
    pub objective: f64,
    pub weights: Vec<f64>,
}

pub fn solve(data: &Data, settings: &Settings) -> Optimum {
    let (columns, outputs) = (
        data.columns(),
        settings.family.outputs(data.targets.classes()),
    );
    let mut descent = Descent {
        data,
        settings,
        scores: vec![vec![0.0; outputs]; data.rows.len()],
    };
    let ones = vec![1.0; data.rows.len()];
    let centred = |column: usize| -> Vec<f64> {
        let values = || data.rows.iter().map(|row| f64::from(row[column]));
        let mean = values().sum::<f64>() / data.rows.len() as f64;
        values().map(|value| value - mean).collect()
    };
    let features: Vec<_> = (0..columns).map(centred).collect();
    let mut weights = vec![0.0; outputs * columns];
    let [null, objective] = [0, columns].map(|free| {
        let mut last = f64::INFINITY;
        for _ in 0..20_000 {
            for output in 0..outputs {
                descent.improve(output, &ones, None);
                for (column, values) in features[..free].iter().enumerate() {
                    let weight = &mut weights[output * columns + column];
                    *weight += descent.improve(output, values, Some(*weight));
                }
            }
            let now = total(data, settings, &descent.scores, &weights);
            if (last - now).abs() <= 1e-10 * now.abs() {
                return now;
            }
            last = now;
        }
        panic!("the reference did not converge");
    });
    Optimum {
        null,
        objective,
        weights,
    }
}

struct Descent<'a> {
    data: &'a Data,
    settings: &'a Settings,
    scores: Vec<Vec<f64>>,
}

impl Descent<'_> {
    /// Takes a Newton step along a column, or along the bias if there is no weight, and returns it.
    fn improve(&mut self, output: usize, values: &[f64], weight: Option<f64>) -> f64 {
        let Settings { family, l2, l1, .. } = *self.settings;
        let (weight, l2, l1) = weight.map_or((0.0, 0.0, 0.0), |weight| (weight, l2, l1));
        let (mut slope, mut curvature) = (l2 * weight, l2 + 1e-300);
        for (row, (scores, value)) in self.scores.iter().zip(values).enumerate() {
            let [_, first, second] = loss(family, scores, self.data.target(row), output);
            slope += row_weight(self.data, self.settings, row) * first * value;
            curvature += row_weight(self.data, self.settings, row) * second * value * value;
        }
        let free = weight - slope / curvature;
        let mut step = free.signum() * (free.abs() - l1 / curvature).max(0.0) - weight;
        if family != Family::Linear {
            let reach = 1.0
                / values
                    .iter()
                    .fold(1e-300, |most, value| value.abs().max(most));
            step = step.clamp(-reach, reach);
        }
        for (scores, value) in self.scores.iter_mut().zip(values) {
            scores[output] += step * value;
        }
        step
    }
}
