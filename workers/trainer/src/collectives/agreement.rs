//! The check, before the first epoch, that all ranks were given the same job.

use super::communicator::gather;
use crate::{Error, Exchange, Family, Input, Parallel, Settings, SolverKind, Targets};

/// Something that all ranks must have alike, as one word.
struct Fact {
    what: &'static str,
    word: u64,
    show: fn(u64) -> String,
}

/// Stands for an option that was not given.
const UNSET: u64 = u64::MAX;

fn integer(what: &'static str, value: Option<usize>) -> Fact {
    Fact {
        what,
        word: value.map_or(UNSET, |value| value as u64),
        show: |word| word.to_string(),
    }
}

fn real(what: &'static str, value: Option<f64>) -> Fact {
    Fact {
        what,
        word: value.map_or(UNSET, f64::to_bits),
        show: |word| f64::from_bits(word).to_string(),
    }
}

fn digest(what: &'static str, word: Option<u64>) -> Fact {
    Fact {
        what,
        word: word.unwrap_or(UNSET),
        show: |word| format!("digest {word:016x}"),
    }
}

fn hash(words: impl Iterator<Item = u64>) -> u64 {
    words.fold(0x243f_6a88_85a3_08d3, |state, word| {
        let mixed = (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ (mixed >> 29)
    })
}

fn facts(input: &Input<'_>, settings: &Settings) -> Vec<Fact> {
    let targets = match input.targets {
        Targets::Classes { of_row, count } => hash(
            of_row
                .iter()
                .map(|&class| class.into())
                .chain([*count as u64]),
        ),
        Targets::Values(values) => hash(values.iter().map(|value| value.to_bits())),
    };
    let class_weights = settings
        .class_weights
        .as_ref()
        .map(|weights| hash(weights.iter().map(|weight| weight.to_bits())));
    let initial = input.initial.map(|initial| {
        hash(
            initial
                .bias
                .iter()
                .map(|bias| bias.to_bits())
                .chain([input.initial_fingerprint]),
        )
    });
    let family = Family::ALL
        .iter()
        .position(|&family| family == settings.family);
    vec![
        Fact {
            show: |word| {
                Family::ALL
                    .get(word as usize)
                    .map_or("another", |family| family.name())
                    .into()
            },
            ..integer("--model", family)
        },
        Fact {
            what: "--parallel",
            word: u64::from(input.parallel == Parallel::Data),
            show: |word| if word == 0 { "model" } else { "data" }.into(),
        },
        integer("the number of rows", Some(input.targets.rows())),
        integer("--bits", Some(input.shard.bits.get())),
        digest("the labels", Some(targets)),
        digest("the data", Some(input.fingerprint)),
        real("--l2", Some(settings.l2)),
        real("--l1", Some(settings.l1)),
        digest("--class-weight", class_weights),
        Fact {
            show: |word| {
                let solver = SolverKind::ALL.get(word as usize);
                solver.map_or("another", |solver| solver.name()).into()
            },
            ..integer(
                "--solver",
                SolverKind::ALL.iter().position(|&it| it == settings.solver),
            )
        },
        real("--tol", Some(settings.tol)),
        real("--step", settings.step),
        integer("--epochs", settings.epochs),
        integer("--batch", settings.batch),
        integer("--micro-batch", settings.micro_batch),
        Fact {
            what: "--pipeline",
            word: settings.pipeline.into(),
            show: |word| if word == 0 { "off" } else { "on" }.into(),
        },
        Fact {
            word: settings.seed,
            ..integer("--seed", None)
        },
        digest("the initial model (--init)", initial),
    ]
}

/// Fails on every rank if any two differ, if their columns overlap or leave a gap, or if `local`,
/// the result of a rank's own checks, is an error on any.
pub(crate) fn agree<T>(
    exchange: &mut impl Exchange,
    input: &Input<'_>,
    settings: &Settings,
    local: Result<T, Error>,
) -> Result<T, Error> {
    let facts = facts(input, settings);
    let columns = &input.shard.columns;
    let mut mine: Vec<_> = facts.iter().map(|fact| fact.word).collect();
    mine.extend([columns.start as u64, columns.end as u64]);
    let all = gather(exchange, &mine)?;
    let ranks: Vec<_> = all.chunks(mine.len()).collect();

    for (index, fact) in facts.iter().enumerate() {
        if let Some(rank) = ranks
            .iter()
            .position(|words| words[index] != ranks[0][index])
        {
            let show = |rank: usize| match ranks[rank][index] {
                UNSET => "none".into(),
                word => (fact.show)(word),
            };
            return Err(Error::Disagreement {
                what: fact.what,
                first: show(0),
                rank,
                other: show(rank),
            });
        }
    }
    if input.parallel == Parallel::Model {
        check_columns(
            ranks
                .iter()
                .map(|words| (words[facts.len()], words[facts.len() + 1])),
        )?;
    }
    all_succeed(exchange, local)
}

fn check_columns(ranges: impl Iterator<Item = (u64, u64)>) -> Result<(), Error> {
    let mut next = 0;
    for (rank, (start, end)) in ranges.enumerate().filter(|(_, (start, end))| start < end) {
        if start != next {
            return Err(Error::Invalid(format!(
                "rank {rank} holds columns {start}..{end}, but the ranks before it end at {next}; \
                 give every rank the same files and options"
            )));
        }
        next = end;
    }
    Ok(())
}

/// Passes `local` on if it is a success on every rank, so that none is left waiting.
pub(crate) fn all_succeed<T>(
    exchange: &mut impl Exchange,
    local: Result<T, Error>,
) -> Result<T, Error> {
    let failed = gather(exchange, &[local.is_err().into()])?;
    let value = local?;
    match failed.iter().position(|&failed| failed != 0) {
        Some(rank) => Err(Error::RankFailed { rank }),
        None => Ok(value),
    }
}
