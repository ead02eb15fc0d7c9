//! Feature skew: columns in which a client's rows lie far from the others'.

use super::moments::own_moments;
use super::scaling::Scaling;
use crate::config::Configuration;
use crate::data::Rows;

/// A column is far if its mean is this many of the others' standard deviations from theirs, or its
/// own deviation is the next many times theirs.
const FAR: f64 = 3.0;
const WIDER: f64 = 10.0;
const SHOWN: usize = 5;

/// Warns of the columns in which these rows lie furthest from the other clients'.
pub(crate) fn warn_of_skew(config: &Configuration, rows: &Rows, scaling: &Scaling) {
    let Some(all) = &scaling.summary else { return };
    let (columns, count) = (&config.columns, rows.targets.len() as f64);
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
    for (column, [offset, square]) in (0..).zip(own_moments(config, rows, &all.means)) {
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
    (found.iter().take(SHOWN)).for_each(|(_, sentence)| tracing::warn!("{sentence}"));
}

/// To four digits.
fn short(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}
