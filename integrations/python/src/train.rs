//! The trainer, with the interpreter released and Ctrl-C heeded.

use pyo3::prelude::*;
use wiresum_collective::{Element, Op, Pending};
use wiresum_trainer::{
    Collective, Communicator, Error, GroupWaiter, Input, LocalCommunicator, LocalTicket,
    NonConvergence, Outcome, Settings, Targets,
};

use crate::array::{Array, Kind};
use crate::error::{of_collective, of_trainer};
use crate::group::Group;
use crate::member::GroupGuard;
use crate::shard::Shard;
use crate::watch::InterruptCheck;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Parameters {
    model: String,
    l2: f64,
    l1: f64,
    class_weights: Option<Vec<f64>>,
    solver: String,
    step: Option<f64>,
    epochs: Option<usize>,
    batch: Option<usize>,
    micro_batch: Option<usize>,
    seed: u64,
}

impl Parameters {
    fn settings(self) -> Result<Settings, Error> {
        let mut settings = Settings::new(self.model.parse()?);
        (settings.l2, settings.l1) = (self.l2, self.l1);
        (settings.solver, settings.step) = (self.solver.parse()?, self.step);
        (settings.batch, settings.micro_batch) = (self.batch, self.micro_batch);
        (settings.epochs, settings.seed) = (self.epochs, self.seed);
        settings.class_weights = self.class_weights;
        Ok(settings)
    }
}

/// This rank's part of the result.
#[derive(IntoPyObject)]
pub(crate) struct Fitted {
    /// `float64`, outputs × columns.
    weights: Vec<u8>,
    bias: Vec<f64>,
    objective: f64,
    epochs: usize,
    /// Why it has not converged, and what would help.
    shortfall: Option<String>,
}

impl From<Outcome> for Fitted {
    fn from(outcome: Outcome) -> Fitted {
        let weights = outcome.coefficients.weights.iter();
        Fitted {
            weights: weights.flat_map(|weight| weight.to_ne_bytes()).collect(),
            bias: outcome.coefficients.bias,
            objective: outcome.objective,
            epochs: outcome.epochs,
            shortfall: outcome.shortfall.map(explain),
        }
    }
}

fn explain(shortfall: NonConvergence) -> String {
    match shortfall {
        NonConvergence::Epochs => "raise epochs or l2".into(),
        NonConvergence::Stalled { .. } => {
            "rounding lets this solver prove no smaller gap; raise l2".into()
        }
        NonConvergence::Separable => {
            "the classes are separable, wholly or in part, so there is no optimum; raise l2".into()
        }
        NonConvergence::Outlier { column } => format!(
            "column {column} of X has values over ten million times its usual ones; replace those"
        ),
        NonConvergence::Coarse { column } => format!(
            "the values of column {column} of X differ only after their 11th digit, from each other \
             or from another column's; subtract what they share"
        ),
    }
}

/// The error that rounding may leave in a feature, under this L2 penalty.
#[pyfunction]
pub(crate) fn rounding_tolerance(l2: f64) -> f64 {
    Settings::rounding_tolerance(l2)
}

/// `targets` are `uint32` below `classes`, or `float64` if that is 0.
#[pyfunction]
pub(crate) fn train(
    shard: &Shard,
    targets: &Bound<'_, PyAny>,
    classes: usize,
    parameters: Parameters,
    fingerprint: u64,
    group: Option<&Group>,
) -> PyResult<Fitted> {
    let py = targets.py();
    let targets = match classes {
        0 => Targets::Values(Array::of_kind(targets, Kind::F64)?.elements().to_vec()),
        count => Targets::Classes {
            of_row: Array::of_kind(targets, Kind::U32)?.elements().to_vec(),
            count,
        },
    };
    let settings = parameters.settings().map_err(of_trainer)?;
    let mut input = Input::new(&shard.0, &targets);
    input.fingerprint = fingerprint;
    let run = |mut communicator: PyCommunicator<'_, '_>| {
        let outcome = wiresum_trainer::train(&mut communicator, &input, &settings, |_| {});
        outcome.map(Fitted::from).map_err(of_trainer)
    };
    match group {
        Some(group) => group
            .member
            .using(py, |guard| run(PyCommunicator::Group(guard))),
        None => py.detach(|| {
            run(PyCommunicator::Alone(
                LocalCommunicator::new(),
                InterruptCheck::default(),
            ))
        }),
    }
}

/// A communicator that can be interrupted. Both cases are one type, since the whole trainer is
/// compiled once for each type of communicator.
enum PyCommunicator<'a, 'b> {
    Group(&'a mut GroupGuard<'b>),
    Alone(LocalCommunicator, InterruptCheck<'static>),
}

enum Ticket {
    Group(Pending<i32>),
    Alone(LocalTicket),
}

impl Communicator for PyCommunicator<'_, '_> {
    type Ticket = Ticket;

    fn rank(&self) -> usize {
        match self {
            PyCommunicator::Group(guard) => guard.group.rank(),
            PyCommunicator::Alone(solo, _) => solo.rank(),
        }
    }

    fn world_size(&self) -> usize {
        match self {
            PyCommunicator::Group(guard) => guard.group.world_size(),
            PyCommunicator::Alone(solo, _) => solo.world_size(),
        }
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<Ticket, Error> {
        match self {
            PyCommunicator::Group(guard) => {
                guard.check().map_err(raised)?;
                let started = guard.group.start_allreduce(words, Op::Sum);
                let started = started.map_err(of_collective).map_err(raised);
                started.map(Ticket::Group)
            }
            PyCommunicator::Alone(solo, watch) => {
                watch.check().map_err(raised)?;
                solo.start_sum(words).map(Ticket::Alone)
            }
        }
    }

    fn wait_sum(&mut self, ticket: Ticket, sum: &mut [i32]) -> Result<(), Error> {
        match (self, ticket) {
            (PyCommunicator::Group(guard), Ticket::Group(call)) => {
                guard.wait(call, sum).map_err(raised)
            }
            (PyCommunicator::Alone(solo, _), Ticket::Alone(ticket)) => solo.wait_sum(ticket, sum),
            _ => unreachable!("a ticket goes back to the link that gave it"),
        }
    }

    fn run(&mut self, collective: Collective<'_>) -> Result<(), Error> {
        match self {
            PyCommunicator::Group(guard) => {
                guard.check().map_err(raised)?;
                collective.run_on(*guard)
            }
            PyCommunicator::Alone(solo, watch) => {
                watch.check().map_err(raised)?;
                solo.run(collective)
            }
        }
    }
}

impl GroupWaiter for GroupGuard<'_> {
    fn group(&mut self) -> &mut wiresum_collective::Group {
        self.group
    }

    fn finish<T: Element>(&mut self, call: Pending<T>, out: &mut [T]) -> Result<(), Error> {
        self.wait(call, out).map_err(raised)
    }
}

/// Carries a Python exception through the trainer, for [`of_trainer`] to unwrap.
fn raised(error: PyErr) -> Error {
    Error::Communicator(Box::new(error))
}
