//! The data and the options that make a run what it is, as a checkpoint records them.

use std::hash::Hasher;

use twox_hash::XxHash3_64;
use wiresum_data::Bits;
use zerocopy::IntoBytes;

use crate::checkpoint::Options;
use crate::collectives::show_digest;
use crate::{Input, Settings, SolverKind, Targets};

/// Names and texts are part of the format. A new option must be left out where it has its default.
pub(super) fn options(input: &Input<'_>, settings: &Settings) -> Options {
    let Settings {
        family,
        l2,
        l1,
        class_weights,
        solver,
        tol,
        step,
        batch,
        seed,
        // These may change when a run is resumed.
        epochs: _,
        micro_batch: _,
        pipeline: _,
        device: _,
    } = settings;
    let bits = input.shard.bits;
    let first_solver = match solver {
        SolverKind::Auto => SolverKind::Saga,
        solver => *solver,
    };
    let mut labels = XxHash3_64::new();
    match input.targets {
        Targets::Classes { of_row, .. } => labels.write(of_row.as_bytes()),
        Targets::Values(values) => hash_values(values, &mut labels),
    }
    let list = |weights: &Vec<f64>| {
        let texts: Vec<_> = weights.iter().map(f64::to_string).collect();
        texts.join(",")
    };
    let options = [
        ("model", Some(family.to_string())),
        ("rows", Some(input.targets.rows().to_string())),
        ("data", Some(show_digest(input.fingerprint))),
        ("labels", Some(show_digest(labels.finish()))),
        ("bits", (bits != Bits::FULL).then(|| bits.to_string())),
        ("l2", Some(l2.to_string())),
        ("l1", Some(l1.to_string())),
        ("class-weight", class_weights.as_ref().map(list)),
        ("solver", Some(first_solver.to_string())),
        (
            "tol",
            (*tol != Settings::DEFAULT_TOL).then(|| tol.to_string()),
        ),
        ("step", step.map(|step| step.to_string())),
        ("batch", batch.map(|batch| batch.to_string())),
        ("seed", Some(seed.to_string())),
        (
            "init",
            input
                .initial
                .map(|_| show_digest(input.initial_fingerprint)),
        ),
    ];
    let set = |(name, text): (&str, Option<String>)| Some((name.to_owned(), text?));
    options.into_iter().filter_map(set).collect()
}

/// Where over 65,536 labels differ, the stored digest is that of their nearest `f32`s.
fn hash_values(values: &[f64], hasher: &mut XxHash3_64) {
    let mut seen = std::collections::HashSet::new();
    let is_rounded = (values.iter()).any(|it| seen.insert(it.to_bits()) && seen.len() > 1 << 16);
    for &value in values {
        let rounded = f64::from(value as f32);
        hasher.write(if is_rounded { rounded } else { value }.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_many_different_labels_is_that_of_older_checkpoints() {
        for (count, is_rounded) in [(65_536, false), (65_537, true)] {
            let values = Vec::from_iter((0..count).map(|row| f64::from(row) + 0.1));
            let stored = |&it: &f64| if is_rounded { f64::from(it as f32) } else { it };
            let expected =
                XxHash3_64::oneshot(Vec::from_iter(values.iter().map(stored)).as_bytes());
            let mut hasher = XxHash3_64::new();
            hash_values(&values, &mut hasher);
            assert_eq!(hasher.finish(), expected);
        }
    }
}
