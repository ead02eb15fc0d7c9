//! IID and non-IID partitions of one file among simulated clients.

use std::str::FromStr;

use rand::seq::SliceRandom;
use rand::{Rng, RngExt};
use rand_distr::Gamma;

use crate::Error;
use crate::error::ensure_usage;
use crate::random::seeded;

/// A regression's rows are cut into this many classes by their label.
const LABEL_BINS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, strum::Display)]
pub enum Partition {
    /// Equal shares of the shuffled rows.
    #[default]
    #[strum(to_string = "iid")]
    Iid,
    /// Each class is split by shares drawn from a Dirichlet distribution of this concentration.
    #[strum(to_string = "dirichlet:{0}")]
    Dirichlet(f64),
    /// The rows are sorted by label and cut into equal shards, of which each client gets this many.
    #[strum(to_string = "shards:{0}")]
    Shards(usize),
}

impl FromStr for Partition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            None if text == "iid" => Ok(Self::Iid),
            Some(("dirichlet", alpha)) => match alpha.parse() {
                Ok(alpha @ 1e-6..=1e9) => Ok(Self::Dirichlet(alpha)),
                _ => Err("in dirichlet:A, A is from 1e-6 to 1e9, such as 0.1"),
            },
            Some(("shards", count)) => match count.parse() {
                Ok(count @ 1..) => Ok(Self::Shards(count)),
                _ => Err("in shards:K, K is a whole number from 1, such as 2"),
            },
            _ => Err("choose iid, dirichlet:A or shards:K"),
        }
    }
}

impl Partition {
    /// The client of each row, given its label. Every client gets at least one.
    pub(crate) fn assign(
        self,
        labels: &[f64],
        are_classes: bool,
        clients: usize,
        seed: u64,
    ) -> Result<Vec<u8>, Error> {
        let (rows, mut rng) = (labels.len(), seeded("partition", &[seed]));
        let shards = match self {
            Self::Shards(each) => clients.saturating_mul(each),
            _ => clients,
        };
        ensure_usage!(
            rows >= shards,
            "{rows} rows are too few for {clients} clients with --partition {self}"
        );
        let mut order: Vec<usize> = (0..rows).collect();
        order.shuffle(&mut rng);
        if self != Self::Iid {
            order.sort_by(|&a, &b| labels[a].total_cmp(&labels[b]));
        }
        let mut parts = vec![Vec::new(); clients];
        if let Self::Dirichlet(alpha) = self {
            let classes: Vec<&[usize]> = match are_classes {
                true => order.chunk_by(|&a, &b| labels[a] == labels[b]).collect(),
                false => order.chunks(rows.div_ceil(LABEL_BINS)).collect(),
            };
            for class in classes {
                let mut start = 0;
                let shares = running_shares(alpha, clients, &mut rng);
                for (part, share) in parts.iter_mut().zip(shares) {
                    let end = (share * class.len() as f64).round() as usize;
                    part.extend(&class[std::mem::replace(&mut start, end)..end]);
                }
            }
            while let Some(empty) = parts.iter().position(Vec::is_empty) {
                let largest = parts.iter_mut().max_by_key(|part| part.len());
                let spare = largest.and_then(Vec::pop);
                parts[empty].extend(spare);
            }
        } else {
            let mut recipients: Vec<usize> = (0..shards).map(|shard| shard % clients).collect();
            recipients.shuffle(&mut rng);
            for (shard, recipient) in recipients.into_iter().enumerate() {
                parts[recipient].extend(&order[shard * rows / shards..(shard + 1) * rows / shards]);
            }
        }
        let mut assignment = vec![0; rows];
        for (client, part) in parts.iter().enumerate() {
            (part.iter()).for_each(|&row: &usize| assignment[row] = client as u8);
        }
        Ok(assignment)
    }
}

/// The running sums of one Dirichlet draw. The last is 1.
fn running_shares(alpha: f64, count: usize, rng: &mut impl Rng) -> Vec<f64> {
    // Gamma(α) is Gamma(α + 1) times U^(1/α). For a small α only its logarithm fits a float.
    let gamma = Gamma::new(alpha + 1.0, 1.0).expect("the shape is above 1");
    let mut draw = |_| rng.sample::<f64, _>(gamma).ln() + (1.0 - rng.random::<f64>()).ln() / alpha;
    let logs: Vec<f64> = (0..count).map(&mut draw).collect();
    let (top, mut sum) = (logs.iter().copied().fold(f64::MIN, f64::max), 0.0);
    let add = |log: &f64| {
        sum += (log - top).exp();
        sum
    };
    let sums: Vec<f64> = logs.iter().map(add).collect();
    sums.iter().map(|partial| partial / sum).collect()
}
