//! What the trainer's tests share.

pub mod reference;
pub mod threads;

use wiresum_data::{DenseMatrix, Shard, SparseMatrix};
use wiresum_trainer::{
    Coefficients, Communicator, Error, Family, Input, Outcome, Parallel, Settings, Targets, train,
};

#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Dense,
    Sparse,
    /// Dense on even ranks, and sparse on odd ones.
    Mixed,
}

/// A whole data set in memory.
#[derive(Clone)]
pub struct Data {
    pub rows: Vec<Vec<f32>>,
    pub targets: Targets,
}

impl Data {
    /// Noisy targets of a random model, on correlated features. The columns after the first four
    /// are ever more often zero.
    pub fn generate(family: Family, rows: usize, columns: usize) -> Data {
        let mut random = fastrand::Rng::with_seed((rows * columns) as u64);
        let mut normal = move || (0..3).map(|_| 2.0 * random.f64() - 1.0).sum::<f64>();
        let model: Vec<Vec<f64>> = (0..3)
            .map(|_| (0..columns).map(|_| 0.6 * normal()).collect())
            .collect();
        let mut noisy_scores = Vec::new();
        let mut row = |_| {
            let shared = normal();
            let mut value = |column: usize| match normal() + 0.7 * shared {
                value if column < 4 || normal() > (0.1 * column as f64).min(2.0) => value as f32,
                _ => 0.0,
            };
            let row: Vec<f32> = (0..columns).map(&mut value).collect();
            noisy_scores.push([0, 1, 2].map(|class| dot(&model[class], &row) + normal()));
            row
        };
        let rows = (0..rows).map(&mut row).collect();
        let scores = noisy_scores.iter();
        let classes = |count, class: fn(&[f64; 3]) -> u32| Targets::Classes {
            of_row: scores.clone().map(class).collect(),
            count,
        };
        let targets = match family {
            Family::Linear => Targets::Values(scores.map(|z| z[0] + 3.0).collect()),
            Family::Poisson => {
                Targets::Values(scores.map(|z| (0.5 * z[0] + 1.0).exp().floor()).collect())
            }
            Family::Softmax => classes(3, |z| {
                if z[0] > z[1].max(z[2]) {
                    0
                } else {
                    1 + u32::from(z[2] > z[1])
                }
            }),
            _ => classes(2, |z| u32::from(z[0] > 0.5)),
        };
        Data { rows, targets }
    }

    pub fn columns(&self) -> usize {
        self.rows[0].len()
    }

    pub fn map_column(&mut self, column: usize, map: impl Fn(f32) -> f32) {
        self.rows
            .iter_mut()
            .for_each(|row| row[column] = map(row[column]));
    }

    pub fn map_values(&mut self, map: impl Fn(f64) -> f64) {
        let Targets::Values(values) = &mut self.targets else {
            panic!("these targets are classes")
        };
        values.iter_mut().for_each(|value| *value = map(*value));
    }

    pub fn target(&self, row: usize) -> f64 {
        match &self.targets {
            Targets::Classes { of_row, .. } => of_row[row].into(),
            Targets::Values(values) => values[row],
            _ => unreachable!(),
        }
    }

    pub fn shard(&self, communicator: &impl Communicator, storage: Storage) -> Shard {
        let edge = |rank: usize| self.columns() * rank / communicator.world_size();
        let columns = (edge(communicator.rank()), edge(communicator.rank() + 1));
        self.store(columns, communicator.rank(), storage)
    }

    /// This rank's shard for data parallelism.
    pub fn shard_of_rows(&self, communicator: &impl Communicator, storage: Storage) -> Shard {
        let rows = Parallel::Data.rows(communicator).rows(self.rows.len());
        let mine = Data {
            rows: rows.map(|row| self.rows[row].clone()).collect(),
            targets: self.targets.clone(),
        };
        mine.store((0, self.columns()), communicator.rank(), storage)
    }

    fn store(&self, (start, end): (usize, usize), rank: usize, storage: Storage) -> Shard {
        if matches!(
            (storage, rank % 2),
            (Storage::Dense, _) | (Storage::Mixed, 0)
        ) {
            let dense = DenseMatrix::from_fn(self.rows.len(), end - start, |row, column| {
                self.rows[row][start + column]
            });
            return Shard::new(start, dense.unwrap());
        }
        let mut sparse = SparseMatrix::with_capacity(self.rows.len(), end - start, 0).unwrap();
        for row in &self.rows {
            sparse.push_row(
                (0..)
                    .zip(row[start..end].iter().copied())
                    .filter(|&(_, value)| value != 0.0),
            );
        }
        Shard::new(start, sparse)
    }

    /// Trains one rank.
    pub fn train(
        &self,
        communicator: &mut impl Communicator,
        storage: Storage,
        settings: &Settings,
    ) -> Result<Outcome, Error> {
        let shard = self.shard(communicator, storage);
        train(
            communicator,
            &Input::new(&shard, &self.targets),
            settings,
            |_| {},
        )
    }

    /// Trains on threads, and returns the outcome with all ranks' weights in it.
    pub fn fit(&self, ranks: usize, storage: Storage, settings: &Settings) -> Outcome {
        join(threads::on_ranks(ranks, |communicator| {
            self.train(communicator, storage, settings).unwrap()
        }))
    }
}

/// Checks that the ranks agree on all that they share, bit for bit, and joins their weights.
pub fn join(outcomes: Vec<Outcome>) -> Outcome {
    let shared = |outcome: &Outcome| {
        let history: Vec<_> = outcome
            .history
            .iter()
            .map(|epoch| epoch.objective)
            .collect();
        (
            outcome.coefficients.bias.clone(),
            outcome.objective,
            outcome.converged,
            history,
        )
    };
    let mut whole = outcomes[0].clone();
    let Coefficients { weights, bias } = &mut whole.coefficients;
    weights.clear();
    for output in 0..bias.len() {
        for outcome in &outcomes {
            assert_eq!(shared(outcome), shared(&outcomes[0]));
            let columns = outcome.coefficients.weights.len() / bias.len();
            weights.extend(&outcome.coefficients.weights[output * columns..][..columns]);
        }
    }
    whole
}

pub fn dot(weights: &[f64], row: &[f32]) -> f64 {
    weights
        .iter()
        .zip(row)
        .map(|(weight, &value)| weight * f64::from(value))
        .sum()
}
