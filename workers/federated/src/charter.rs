//! What all parties hold in common: the plan, the owners, and one set of columns and classes.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wiresum_data::{Destination, Label};
use wiresum_trainer::Family;
use wiresum_trainer::model::{list_labels, save_model};

use crate::bytes::Digest;
use crate::data::{Columns, check_alike};
use crate::error::ensure;
use crate::identity::{COORDINATOR, Party, check_name};
use crate::learning::coefficients;
use crate::ledger::model_digest;
use crate::{Algorithm, Error, MAX_NEWTON_PARAMETERS, MAX_PARAMETERS, Plan};

/// An owner's place in the charter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Seat(pub u8);

impl Seat {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// What an owner tells of its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub rows: usize,
    pub columns: Columns,
    /// Its different labels. Empty for regression.
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    #[serde(flatten)]
    pub party: Party,
    pub rows: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub plan: Plan,
    pub members: Vec<Member>,
    pub columns: Columns,
    pub classes: Vec<String>,
}

impl Charter {
    /// Seats the owners in the order given. With fewer than the plan's, it only checks that they
    /// do not contradict each other.
    pub(crate) fn draft(plan: &Plan, owners: &[(&Party, &Offer)]) -> Result<Charter, Error> {
        if !plan.allow_mismatch {
            check_alike(owners)?;
        }
        let columns = owners
            .iter()
            .map(|(party, offer)| (&*party.name, &offer.columns));
        let member = |(party, offer): &(&Party, &Offer)| Member {
            party: (*party).clone(),
            rows: offer.rows,
        };
        let charter = Charter {
            plan: plan.clone(),
            members: owners.iter().map(member).collect(),
            columns: Columns::unite(&columns.collect::<Vec<_>>())?,
            classes: unite_labels(plan.model, owners)?,
        };
        charter.check_so_far()?;
        if owners.len() == plan.clients {
            charter.check()?;
        }
        Ok(charter)
    }

    fn check_so_far(&self) -> Result<(), Error> {
        self.columns.check()?;
        let mut names = HashSet::from([COORDINATOR]);
        for Member { party, rows } in &self.members {
            check_name(&party.name).map_err(Error::usage)?;
            ensure!(
                names.insert(&party.name),
                usage,
                "the name {} is taken; each owner needs its own",
                party.name
            );
            ensure!(
                (1..=wiresum_data::MAX_ROWS).contains(rows),
                usage,
                "{} has {rows} rows",
                party.name
            );
        }
        let (family, count) = (self.plan.model, self.classes.len());
        ensure!(
            count <= 2 || family == Family::Softmax,
            usage,
            "the {family} model takes two classes, but the owners have {count} labels: {}; use \
             --model softmax, or label the files alike",
            list_labels(&self.labels())
        );
        ensure!(
            !self
                .classes
                .iter()
                .any(|label| label.contains(char::is_control)),
            usage,
            "a label holds a control character"
        );
        let parameters = self.outputs().saturating_mul(self.columns.features + 1);
        ensure!(
            parameters <= MAX_PARAMETERS,
            usage,
            "the model would have {parameters} parameters, and the limit is {MAX_PARAMETERS}"
        );
        ensure!(
            parameters <= MAX_NEWTON_PARAMETERS || self.plan.algorithm != Algorithm::Newton,
            usage,
            "the model would have {parameters} parameters, and the limit for newton is \
             {MAX_NEWTON_PARAMETERS}; use --algorithm lbfgs"
        );
        Ok(())
    }

    /// All that the rest of this crate takes for granted of a charter.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.plan.check()?;
        self.check_so_far()?;
        let family = self.plan.model;
        ensure!(
            self.members.len() == self.plan.clients,
            usage,
            "not every owner is listed"
        );
        ensure!(
            if family.is_classifier() {
                self.classes.len() >= 2
            } else {
                self.classes.is_empty()
            },
            usage,
            "the labels of all owners together are {}, which does not suit the {family} model",
            list_labels(&self.labels())
        );
        Ok(())
    }

    pub(crate) fn seats(&self) -> impl Iterator<Item = Seat> + use<> {
        (0..self.members.len() as u8).map(Seat)
    }

    pub(crate) fn member(&self, seat: Seat) -> &Member {
        &self.members[seat.index()]
    }

    pub(crate) fn seat_of(&self, party: &Party) -> Option<Seat> {
        self.seats().find(|&seat| self.member(seat).party == *party)
    }

    /// What some owners count for. Differential privacy bounds each owner alike, so there all
    /// count the same.
    pub(crate) fn weight(&self, seats: impl IntoIterator<Item = Seat>) -> f64 {
        let one = |seat| match self.plan.privacy {
            Some(_) => 1.0,
            None => self.member(seat).rows as f64,
        };
        seats.into_iter().map(one).sum()
    }

    /// The plan's, with the choice made.
    pub(crate) fn algorithm(&self) -> Algorithm {
        match self.plan.algorithm {
            Algorithm::Auto if self.parameters() <= MAX_NEWTON_PARAMETERS => Algorithm::Newton,
            Algorithm::Auto => Algorithm::Lbfgs,
            chosen => chosen,
        }
    }

    pub(crate) fn is_newton(&self) -> bool {
        self.algorithm() == Algorithm::Newton
    }

    /// Newton's method estimates the gap, and a further digit costs it little. The others bound it.
    pub(crate) fn tol(&self) -> f64 {
        let usual = if self.is_newton() { 1e-8 } else { 1e-4 };
        self.plan.tol.unwrap_or(usual)
    }

    pub(crate) fn name(&self, seat: Seat) -> &str {
        &self.member(seat).party.name
    }

    pub(crate) fn steps(&self) -> usize {
        let rows: usize = self.members.iter().map(|member| member.rows).sum();
        self.plan.steps(rows.div_ceil(self.members.len()))
    }

    pub(crate) fn labels(&self) -> Vec<Label> {
        self.classes.iter().map(Label::new).collect()
    }

    pub(crate) fn outputs(&self) -> usize {
        self.plan.model.outputs(self.classes.len())
    }

    pub(crate) fn parameters(&self) -> usize {
        self.outputs() * (self.columns.features + 1)
    }

    /// What a ledger calls a point.
    pub(crate) fn digest(&self, point: &[f64]) -> Digest {
        model_digest(&coefficients(point, self.outputs()))
    }

    pub(crate) fn save(&self, to: &Destination, point: &[f64]) -> Result<(), Error> {
        let (schema, coefficients) = (self.columns.schema(), coefficients(point, self.outputs()));
        Ok(save_model(
            to,
            self.plan.model,
            &self.labels(),
            &schema,
            &coefficients,
        )?)
    }
}

/// In the order that one file with all rows would give. The first owner's spelling stands.
fn unite_labels(family: Family, owners: &[(&Party, &Offer)]) -> Result<Vec<String>, Error> {
    let texts = owners.iter().flat_map(|(_, offer)| &offer.labels);
    let mut labels: Vec<Label> = texts
        .filter(|_| family.is_classifier())
        .map(Label::new)
        .collect();
    let as_words = labels
        .iter()
        .any(|label| !label.number().is_some_and(f64::is_finite));
    labels.sort_by(|a, b| a.order(b, as_words));
    for pair in labels.windows(2) {
        ensure!(
            as_words || !pair[0].clashes_with(&pair[1]),
            usage,
            "the owners' labels {} and {} are one number but may be two classes; spell them alike",
            wiresum_data::quoted(pair[0].text()),
            wiresum_data::quoted(pair[1].text())
        );
    }
    labels.dedup_by(|a, b| a.order(b, as_words).is_eq());
    Ok(labels.iter().map(|label| label.text().to_owned()).collect())
}
