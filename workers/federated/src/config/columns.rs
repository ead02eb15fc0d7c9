//! Lining up the columns of files that have different ones.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wiresum_data::{IndexBase, MAX_FEATURES, Schema, fold_name, quoted};

use crate::Error;
use crate::error::ensure_usage;

/// The columns of one file, or of all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Columns {
    pub features: usize,
    /// Rows name their columns by number, so a file need not reach the last.
    pub indexed: bool,
    pub from_zero: bool,
    pub names: Option<Vec<String>>,
    pub label_name: Option<String>,
    pub label_position: Option<usize>,
}

impl Columns {
    pub(crate) fn of(schema: &Schema, indexed: bool) -> Columns {
        Columns {
            features: schema.features,
            indexed,
            from_zero: schema.index_base == IndexBase::Zero,
            names: schema.feature_names.clone(),
            label_name: schema.label_name.clone(),
            label_position: schema.label_position,
        }
    }

    pub(crate) fn schema(&self) -> Schema {
        let mut schema = Schema::new(self.features);
        schema.index_base = match self.from_zero {
            true => IndexBase::Zero,
            false => IndexBase::One,
        };
        schema.feature_names = self.names.clone();
        schema.label_name = self.label_name.clone();
        schema.label_position = self.label_position;
        schema
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let named = self.names.as_ref().map_or(self.features, Vec::len);
        let sound = (1..=MAX_FEATURES).contains(&self.features)
            && named == self.features
            && self.label_position <= Some(self.features);
        ensure_usage!(sound, "the description of the columns contradicts itself");
        Ok(())
    }

    /// Columns that hold those of every client. Named ones are matched by name.
    pub(crate) fn unite(clients: &[(&str, &Columns)]) -> Result<Columns, Error> {
        let (first_name, first) = clients[0];
        let mut all = first.clone();
        for &(name, own) in clients {
            own.check()?;
            ensure_usage!(
                own.names.is_some() == first.names.is_some(),
                "of the files of {first_name} and {name}, only one has a header that names its \
                 columns; give both one, or neither"
            );
            if let (Some(ours), Some(theirs)) = (&first.label_name, &own.label_name) {
                // Otherwise one client's label would be another's feature.
                let is_feature = |of: &Columns, label: &str| {
                    (of.names.iter().flatten()).any(|name| fold_name(name) == fold_name(label))
                };
                ensure_usage!(
                    fold_name(ours) == fold_name(theirs)
                        || !(is_feature(own, ours) || is_feature(first, theirs)),
                    "the label of {first_name} is the column {}, but that of {name} is {}; choose \
                     the same with --label",
                    quoted(ours),
                    quoted(theirs)
                );
            }
            all.from_zero |= own.from_zero && own.indexed;
            all.indexed &= own.indexed;
        }
        for &(_, own) in clients {
            let places = own.names.as_ref().map(|_| all.places(own));
            if let (Some(names), Some(places)) = (&mut all.names, places) {
                let placed = own.names.iter().flatten().zip(places);
                let new = placed.filter(|(_, place)| place.is_none());
                names.extend(new.map(|(name, _)| name.clone()));
                all.features = names.len();
            } else {
                all.features = all.features.max(own.features + all.offset(own));
            }
        }
        if all.features != first.features {
            all.label_position = None;
        }
        for &(name, own) in clients {
            ensure_usage!(
                own.names.is_some() || own.indexed || own.features == all.features,
                "the file of {name} has {} features with no names, and another has {}; give the \
                 files headers, so that their columns can be matched",
                own.features,
                all.features
            );
        }
        Ok(all)
    }

    /// A column as a message names it. The one after the features is the label.
    pub(crate) fn describe(&self, column: usize) -> String {
        match self.names.as_ref().and_then(|names| names.get(column)) {
            Some(name) => format!("the column {}", quoted(name)),
            None if column >= self.features => "the label".into(),
            None => format!("feature {}", column + usize::from(!self.from_zero)),
        }
    }

    fn offset(&self, own: &Columns) -> usize {
        usize::from(self.from_zero && own.indexed && !own.from_zero)
    }

    /// Where each of a file's columns stands among these.
    pub(crate) fn places(&self, own: &Columns) -> Vec<Option<usize>> {
        let (Some(names), Some(own_names)) = (&self.names, &own.names) else {
            let places = (0..own.features).map(|column| column + self.offset(own));
            let within = |place| (place < self.features).then_some(place);
            return places.map(within).collect();
        };
        let exact: HashMap<_, usize> = names.iter().zip(0..).collect();
        let mut places = Vec::from_iter(own_names.iter().map(|name| exact.get(name).copied()));
        let mut taken = vec![false; names.len()];
        for &place in places.iter().flatten() {
            taken[place] = true;
        }
        let free = names.iter().zip(0..).filter(|&(_, place)| !taken[place]);
        let mut similar: HashMap<_, _> =
            free.map(|(name, place)| (fold_name(name), place)).collect();
        for (place, name) in places.iter_mut().zip(own_names) {
            *place = place.or_else(|| similar.remove(&fold_name(name)));
        }
        places
    }
}
