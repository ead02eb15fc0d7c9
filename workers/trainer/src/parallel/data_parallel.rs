//! The two ways to split a job, and what data parallelism needs before the solver starts.

use std::fmt;
use std::str::FromStr;

use wiresum_data::{Matrix, RowShare, SparseMatrix};
use zerocopy::transmute_mut;

use crate::collectives::{all_succeed, gather, sum_in_pieces};
use crate::kernel::Usage;
use crate::kernel::simd::Isa;
use crate::{Device, Error, Exchange};

/// How the data is split among the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Parallel {
    /// A rank holds some columns of every row, and their weights. Scores are summed.
    #[default]
    Model,
    /// A rank holds the rows of its [`RowShare`], and all weights. Gradients are summed.
    Data,
}

impl Parallel {
    /// Whether a job that is split this way runs on `device`.
    pub fn check(self, device: Device) -> Result<(), Error> {
        match (self, device) {
            (Self::Data, Device::Gpu) => Err(Error::Invalid(
                "--parallel data runs on the CPU only; give --device cpu or --parallel model"
                    .into(),
            )),
            _ => Ok(()),
        }
    }

    /// The rows of a rank.
    pub fn rows(self, exchange: &impl Exchange) -> RowShare {
        match self {
            Self::Model => RowShare::ALL,
            Self::Data => RowShare::new(exchange.rank(), exchange.world_size()),
        }
    }
}

impl fmt::Display for Parallel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Model => "model",
            Self::Data => "data",
        })
    }
}

impl FromStr for Parallel {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "model" => Ok(Self::Model),
            "data" => Ok(Self::Data),
            _ => Err(Error::Invalid(format!(
                "there is no parallelism {name:?}; choose model or data"
            ))),
        }
    }
}

/// The best instruction set that all ranks have. Copies of the weights stay equal only if all
/// ranks round alike, so they must also store their rows alike.
pub(crate) fn common_isa(
    exchange: &mut impl Exchange,
    mine: Isa,
    matrix: &Matrix,
) -> Result<Isa, Error> {
    const SLOWEST_FIRST: [&str; 3] = ["portable", "avx2", "avx512"];
    let level = SLOWEST_FIRST.iter().position(|&name| name == mine.name());
    let sparse = matches!(matrix, Matrix::Sparse(_));
    let shape = [level.unwrap_or(0), matrix.columns(), sparse.into()];
    let all = gather(exchange, &shape.map(|word| word as u64))?;
    let ranks = all.as_chunks::<3>().0;
    if let Some(rank) = ranks.iter().position(|words| words[1..] != ranks[0][1..]) {
        let show = |[_, columns, sparse]: [u64; 3]| {
            format!("{columns} {}", if sparse == 0 { "dense" } else { "sparse" })
        };
        return Err(Error::Disagreement {
            what: "the columns",
            first: show(ranks[0]),
            rank,
            other: show(ranks[rank]),
        });
    }
    let least = ranks.iter().map(|words| words[0]).min().unwrap_or(0);
    Isa::named(SLOWEST_FIRST[least as usize])
}

/// How the rows of all ranks together use the columns.
pub(crate) fn usage(exchange: &mut impl Exchange, mine: &SparseMatrix) -> Result<Usage, Error> {
    let mut usage = all_succeed(exchange, Usage::of(mine))?;
    sum_in_pieces(exchange, transmute_mut!(usage.counts.as_mut_slice()))?;
    let all = gather(exchange, &[usage.rows as u64, usage.longest as u64])?;
    let ranks = all.as_chunks::<2>().0.iter();
    usage.rows = ranks.clone().map(|[rows, _]| *rows as usize).sum();
    usage.longest = ranks
        .map(|[_, longest]| *longest as usize)
        .fold(0, usize::max);
    // An unused column would travel with every batch.
    usage.most_unused = mine.columns() / 64;
    Ok(usage)
}
