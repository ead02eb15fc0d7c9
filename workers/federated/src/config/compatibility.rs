//! Whether the clients' data sets mean the same thing, and their common classes.

use std::collections::HashMap;

use wiresum_data::{Label, fold_name, quoted};

use serde::{Deserialize, Serialize};
use wiresum_trainer::Family;

use super::columns::Columns;
use crate::Error;
use crate::error::ensure_usage;
use crate::identity::Party;

const SHOWN: usize = 5;

/// What a client tells of its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DatasetInfo {
    pub rows: usize,
    pub columns: Columns,
    /// Its different labels. Empty for regression.
    pub labels: Vec<String>,
}

/// Refuses files that would go together only by a guess.
pub(super) fn check_compatible(clients: &[(&Party, &DatasetInfo)]) -> Result<(), Error> {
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
            let advice = "make the files alike, or run with --allow-mismatch";
            return Err(Error::usage(format!("{difference}; {advice}")));
        }
    }
    Ok(())
}

type Named<'a> = (&'a str, &'a DatasetInfo);

fn label_column((one, ours): Named<'_>, (other, theirs): Named<'_>) -> Option<String> {
    let (ours, theirs) =
        (ours.columns.label_name.as_ref()).zip(theirs.columns.label_name.as_ref())?;
    (fold_name(ours) != fold_name(theirs)).then(|| {
        let (ours, theirs) = (quoted(ours), quoted(theirs));
        format!("the label of {one} is the column {ours}, but that of {other} is {theirs}")
    })
}

fn missing_columns((one, ours): Named<'_>, (other, theirs): Named<'_>) -> Option<String> {
    let (names, _) = (ours.columns.names.as_ref()).zip(theirs.columns.names.as_ref())?;
    let places = names.iter().zip(theirs.columns.places(&ours.columns));
    let missing: Vec<_> = places.filter(|(_, place)| place.is_none()).collect();
    let shown: Vec<_> = (missing.iter().take(SHOWN).map(|(name, _)| quoted(name))).collect();
    (!missing.is_empty()).then(|| {
        let (count, shown) = (missing.len(), shown.join(", "));
        format!("{other} lacks {count} of the columns of {one}: {shown}")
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
        let (ours, theirs) = (quoted(our_first), quoted(their_first));
        format!("{one} has labels such as {ours}, but {other} such as {theirs}")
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
            let (theirs, label) = (quoted(theirs), quoted(label));
            format!("{other} has the label {theirs}, but {name} spells it {label}")
        })
    })
}

/// In the order that one file with all rows would give. The first client's spelling stands.
pub(super) fn unite_labels(
    family: Family,
    clients: &[(&Party, &DatasetInfo)],
) -> Result<Vec<String>, Error> {
    let texts = clients.iter().flat_map(|(_, info)| &info.labels);
    let mut labels = Vec::from_iter(texts.filter(|_| family.is_classifier()).map(Label::new));
    let is_number = |label: &Label| label.number().is_some_and(f64::is_finite);
    let as_words = !labels.iter().all(is_number);
    labels.sort_by(|a, b| a.order(b, as_words));
    for pair in labels.windows(2) {
        ensure_usage!(
            as_words || !pair[0].clashes_with(&pair[1]),
            "the clients' labels {} and {} are one number but may be two classes; spell them alike",
            quoted(pair[0].text()),
            quoted(pair[1].text())
        );
    }
    labels.dedup_by(|a, b| a.order(b, as_words).is_eq());
    Ok(labels.iter().map(|label| label.text().to_owned()).collect())
}
