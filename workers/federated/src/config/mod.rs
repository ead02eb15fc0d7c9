//! What all parties hold in common: the plan, the clients, and one set of columns and classes.

mod columns;
mod compatibility;
mod plan;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use wiresum_data::{Destination, Label, MAX_ROWS};
use wiresum_trainer::model::{list_labels, save_model};
use wiresum_trainer::{Coefficients, Family};

pub(crate) use self::columns::Columns;
pub(crate) use self::compatibility::DatasetInfo;
use self::compatibility::{check_compatible, unite_labels};
pub(crate) use self::plan::BATCH;
pub use self::plan::{Algorithm, LocalWork, TrainingPlan};
use crate::error::ensure_usage;
use crate::identity::{COORDINATOR, Party, check_name};
use crate::{Error, MAX_NEWTON_PARAMETERS, MAX_PARAMETERS};

/// A client's index in the configuration.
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
    /// Numbers the clients in the order given. With fewer than the plan's, it only checks that they
    /// do not contradict each other.
    pub(crate) fn draft<'a>(
        plan: &TrainingPlan,
        clients: impl IntoIterator<Item = (&'a Party, &'a DatasetInfo)>,
    ) -> Result<Configuration, Error> {
        let clients = &Vec::from_iter(clients);
        if !plan.allow_mismatch {
            check_compatible(clients)?;
        }
        let columns = (clients.iter()).map(|(party, info)| (&*party.name, &info.columns));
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
            let name = &party.name;
            check_name(name).map_err(Error::usage)?;
            ensure_usage!(
                names.insert(name),
                "the name {name} is taken; each client needs its own"
            );
            ensure_usage!((1..=MAX_ROWS).contains(rows), "{name} has {rows} rows");
        }
        let (family, count) = (self.plan.model, self.classes.len());
        ensure_usage!(
            count <= 2 || family == Family::Softmax,
            "the {family} model takes two classes, but the clients have {count} labels: {}; use \
             --model softmax, or label the files alike",
            list_labels(&self.labels())
        );
        let is_plain = self.classes.iter().all(|it| !it.contains(char::is_control));
        ensure_usage!(is_plain, "a label holds a control character");
        let parameters = self.outputs().saturating_mul(self.columns.features + 1);
        ensure_usage!(
            parameters <= MAX_PARAMETERS,
            "the model would have {parameters} parameters, and the limit is {MAX_PARAMETERS}"
        );
        ensure_usage!(
            parameters <= MAX_NEWTON_PARAMETERS || self.plan.algorithm != Algorithm::Newton,
            "the model would have {parameters} parameters, and the limit for newton is \
             {MAX_NEWTON_PARAMETERS}; use --algorithm lbfgs"
        );
        Ok(())
    }

    /// All that the rest of this crate takes for granted.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.plan.check()?;
        self.check_so_far()?;
        let family = self.plan.model;
        ensure_usage!(
            self.members.len() == self.plan.clients,
            "not every client is listed"
        );
        ensure_usage!(
            self.classes.len() != 1 && self.classes.is_empty() != family.is_classifier(),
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
    pub(crate) fn weight(&self, ids: &[ClientId]) -> f64 {
        let one = |&id| match self.plan.privacy {
            Some(_) => 1.0,
            None => self.member(id).rows as f64,
        };
        ids.iter().map(one).sum()
    }

    /// The part of the weight of `whole` that `part` has.
    pub(crate) fn share(&self, part: &[ClientId], whole: &[ClientId]) -> f64 {
        self.weight(part) / self.weight(whole)
    }

    /// The same for all clients as the whole.
    pub(crate) fn share_of_all(&self, part: &[ClientId]) -> f64 {
        self.share(part, &Vec::from_iter(self.ids()))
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

    /// The names of the clients that `filter` takes, for a message.
    pub(crate) fn names(&self, filter: impl FnMut(&ClientId) -> bool) -> String {
        Vec::from_iter(self.ids().filter(filter).map(|id| self.name(id))).join(", ")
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
