//! What all parties hold in common: the plan, the clients, and one set of columns and classes.

mod columns;
mod compatibility;
mod plan;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wiresum_data::{Destination, Label};
use wiresum_trainer::model::{list_labels, save_model};
use wiresum_trainer::{Coefficients, Family};

pub(crate) use self::columns::Columns;
pub(crate) use self::compatibility::DatasetInfo;
use self::compatibility::{check_compatible, unite_labels};
pub(crate) use self::plan::BATCH;
pub use self::plan::{Algorithm, LocalWork, TrainingPlan};
use crate::error::ensure;
use crate::identity::{COORDINATOR, Party, check_name};
use crate::{Error, MAX_NEWTON_PARAMETERS, MAX_PARAMETERS};

/// A client's place in the charter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct ClientId(pub u8);

impl ClientId {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    #[serde(flatten)]
    pub party: Party,
    pub rows: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Configuration {
    pub plan: TrainingPlan,
    pub members: Vec<Member>,
    pub columns: Columns,
    pub classes: Vec<String>,
}

impl Configuration {
    /// Seats the clients in the order given. With fewer than the plan's, it only checks that they
    /// do not contradict each other.
    pub(crate) fn draft(
        plan: &TrainingPlan,
        clients: &[(&Party, &DatasetInfo)],
    ) -> Result<Configuration, Error> {
        if !plan.allow_mismatch {
            check_compatible(clients)?;
        }
        let columns = clients
            .iter()
            .map(|(party, info)| (&*party.name, &info.columns));
        let member = |(party, info): &(&Party, &DatasetInfo)| Member {
            party: (*party).clone(),
            rows: info.rows,
        };
        let config = Configuration {
            plan: plan.clone(),
            members: clients.iter().map(member).collect(),
            columns: Columns::unite(&columns.collect::<Vec<_>>())?,
            classes: unite_labels(plan.model, clients)?,
        };
        config.check_so_far()?;
        if clients.len() == plan.clients {
            config.check()?;
        }
        Ok(config)
    }

    fn check_so_far(&self) -> Result<(), Error> {
        self.columns.check()?;
        let mut names = HashSet::from([COORDINATOR]);
        for Member { party, rows } in &self.members {
            check_name(&party.name).map_err(Error::usage)?;
            ensure!(
                names.insert(&party.name),
                usage,
                "the name {} is taken; each client needs its own",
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
            "the {family} model takes two classes, but the clients have {count} labels: {}; use \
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
            "not every client is listed"
        );
        ensure!(
            if family.is_classifier() {
                self.classes.len() >= 2
            } else {
                self.classes.is_empty()
            },
            usage,
            "the labels of all clients together are {}, which does not suit the {family} model",
            list_labels(&self.labels())
        );
        Ok(())
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ClientId> + use<> {
        (0..self.members.len() as u8).map(ClientId)
    }

    pub(crate) fn member(&self, id: ClientId) -> &Member {
        &self.members[id.index()]
    }

    pub(crate) fn id_of(&self, party: &Party) -> Option<ClientId> {
        self.ids().find(|&id| self.member(id).party == *party)
    }

    /// What some clients count for. Differential privacy bounds each client alike, so there all
    /// count the same.
    pub(crate) fn weight(&self, ids: impl IntoIterator<Item = ClientId>) -> f64 {
        let one = |id| match self.plan.privacy {
            Some(_) => 1.0,
            None => self.member(id).rows as f64,
        };
        ids.into_iter().map(one).sum()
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

    pub(crate) fn name(&self, id: ClientId) -> &str {
        &self.member(id).party.name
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

    /// A point as a model file holds it.
    pub(crate) fn coefficients(&self, point: &[f64]) -> Coefficients {
        let outputs = self.outputs();
        let (biases, weights) = point.split_at(outputs);
        let of_output = |output| weights.iter().skip(output).step_by(outputs).copied();
        Coefficients {
            weights: (0..outputs).flat_map(of_output).collect(),
            bias: biases.to_vec(),
        }
    }

    pub(crate) fn save(&self, to: &Destination, point: &[f64]) -> Result<(), Error> {
        let (family, labels, schema) = (self.plan.model, self.labels(), self.columns.schema());
        save_model(to, family, &labels, &schema, &self.coefficients(point)).map_err(Error::from)
    }
}
