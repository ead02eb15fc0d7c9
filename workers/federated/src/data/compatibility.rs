//! Signs that clients' files do not mean the same thing.

use std::collections::HashMap;

use wiresum_data::{Label, fold_name, quoted};

use super::{Columns, Rows};
use crate::Error;
use crate::config::{Configuration, DatasetInfo};
use crate::identity::Party;
use crate::learning::{ColumnSummary, own_moments};

/// A column is far if its mean is this many of the others' standard deviations from theirs, or its
/// own deviation is the next many times theirs.
const FAR: f64 = 3.0;
const WIDER: f64 = 10.0;
const SHOWN: usize = 5;

/// Refuses files that would go together only by a guess.
pub(crate) fn check_compatible(clients: &[(&Party, &DatasetInfo)]) -> Result<(), Error> {
    let named = |at: usize| (&*clients[at].0.name, clients[at].1);
    let mut spellings = HashMap::new();
    for at in 0..clients.len() {
        let (first, own) = (named(0), named(at));
        let difference = label_column(first, own)
            .or_else(|| missing_columns(first, own))
            .or_else(|| missing_columns(own, first))
            .or_else(|| kind_of_labels(first, own))
            .or_else(|| spelling(&mut spellings, own));
        if let Some(difference) = difference {
            return Err(Error::usage(format!(
                "{difference}; make the files alike, or run with --allow-mismatch"
            )));
        }
    }
    Ok(())
}

type Named<'a> = (&'a str, &'a DatasetInfo);

fn label_column((one, ours): Named<'_>, (other, theirs): Named<'_>) -> Option<String> {
    let (ours, theirs) =
        (ours.columns.label_name.as_ref()).zip(theirs.columns.label_name.as_ref())?;
    (fold_name(ours) != fold_name(theirs)).then(|| {
        format!(
            "the label of {one} is the column {}, but that of {other} is {}",
            quoted(ours),
            quoted(theirs)
        )
    })
}

fn missing_columns((one, ours): Named<'_>, (other, theirs): Named<'_>) -> Option<String> {
    let (names, _) = (ours.columns.names.as_ref()).zip(theirs.columns.names.as_ref())?;
    let places = names.iter().zip(theirs.columns.places(&ours.columns));
    let missing: Vec<_> = places.filter(|(_, place)| place.is_none()).collect();
    let shown: Vec<_> = (missing.iter().take(SHOWN).map(|(name, _)| quoted(name))).collect();
    (!missing.is_empty()).then(|| {
        format!(
            "{other} lacks {} of the columns of {one}: {}",
            missing.len(),
            shown.join(", ")
        )
    })
}

fn kind_of_labels((one, ours): Named<'_>, (other, theirs): Named<'_>) -> Option<String> {
    let numbers = |info: &DatasetInfo| {
        let is_number = |label: &&String| Label::new(*label).number().is_some();
        info.labels.iter().filter(is_number).count()
    };
    let clash = |a: &DatasetInfo, b: &DatasetInfo| numbers(a) == a.labels.len() && numbers(b) == 0;
    let (our_first, their_first) = ours.labels.first().zip(theirs.labels.first())?;
    (clash(ours, theirs) || clash(theirs, ours)).then(|| {
        format!(
            "{one} has labels such as {}, but {other} such as {}",
            quoted(our_first),
            quoted(their_first)
        )
    })
}

/// `seen` has the earlier clients' labels by their lower case, each with its client.
fn spelling<'a>(
    seen: &mut HashMap<String, (&'a str, &'a String)>,
    (name, info): Named<'a>,
) -> Option<String> {
    info.labels.iter().find_map(|label| {
        let (other, theirs) = *seen.entry(label.to_lowercase()).or_insert((name, label));
        let is_respelled = theirs != label && !info.labels.contains(theirs);
        (is_respelled && Label::new(label).number().is_none()).then(|| {
            format!(
                "{other} has the label {}, but {name} spells it {}",
                quoted(theirs),
                quoted(label)
            )
        })
    })
}

/// A sentence on each of the columns in which these rows lie furthest from the other clients'.
pub(crate) fn skewed_columns(
    config: &Configuration,
    rows: &Rows,
    all: &ColumnSummary,
) -> Vec<String> {
    let (columns, count): (&Columns, _) = (&config.columns, rows.targets.len() as f64);
    let (mut filled, mut entries) = (vec![0.0; columns.features], Vec::new());
    for row in 0..rows.targets.len() {
        rows.read(row, &mut entries);
        (entries.iter()).for_each(|&(column, _)| filled[column] += 1.0 / count);
    }
    filled.push(f64::from(!config.plan.model.is_classifier()));
    // A private estimate is too rough to take one's own part out of.
    let is_private = all.rows == 0.0;
    let share = if is_private { 0.0 } else { count / all.rows };
    let mut found = Vec::new();
    for (column, [offset, square]) in own_moments(config, rows, &all.means)
        .into_iter()
        .enumerate()
    {
        // One client often has a rare feature to itself.
        if filled[column] < 0.5 || share >= 1.0 {
            continue;
        }
        let their_offset = -share * offset / (1.0 - share);
        let their_square = (all.variances[column] - share * square) / (1.0 - share);
        let rounding = 1e-9 * all.variances[column] + (1e-12 * all.means[column]).powi(2);
        let theirs = (their_square - their_offset.powi(2)).max(rounding).sqrt();
        let own = (square - offset * offset).max(0.0).sqrt();
        let distance = (offset - their_offset).abs() / theirs;
        let excess = (distance / if is_private { WIDER } else { FAR }).max(own / theirs / WIDER);
        if excess > 1.0 && theirs > 0.0 {
            let (whose, cause) = match is_private {
                true => (
                    "in the private estimate",
                    "its noise or the units may be at fault",
                ),
                false => ("at the other clients", "check its units"),
            };
            let sentence = format!(
                "{} is {} ± {} here, but {} ± {} {whose}, which is {distance:.1} of those \
                 deviations away; {cause}",
                columns.describe(column),
                short(all.means[column] + offset),
                short(own),
                short(all.means[column] + their_offset),
                short(theirs),
            );
            found.push((excess, sentence));
        }
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    let worst = found.into_iter().take(SHOWN);
    worst.map(|(_, sentence)| sentence).collect()
}

/// To four digits.
fn short(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
