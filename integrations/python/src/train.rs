//! The trainer, with the interpreter released and Ctrl-C heeded.

use pyo3::prelude::*;
use wiresum_collective::{Op, Pending};
use wiresum_workers::{Error, Exchange, Input, Outcome, Settings, Solo, SoloTicket, Targets};

use crate::array::{Array, Kind};
use crate::error::{of_collective, of_trainer};
use crate::group::Group;
use crate::member::Turn;
use crate::shard::Shard;
use crate::watch::Watch;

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
    /// `float32`, outputs × columns.
    weights: Vec<u8>,
    bias: Vec<f32>,
    objective: f64,
    epochs: usize,
    converged: bool,
}

impl From<Outcome> for Fitted {
    fn from(outcome: Outcome) -> Fitted {
        let weights = outcome.coefficients.weights.iter();
        Fitted {
            weights: weights.flat_map(|weight| weight.to_ne_bytes()).collect(),
            bias: outcome.coefficients.bias,
            objective: outcome.objective,
            epochs: outcome.epochs,
            converged: outcome.converged,
        }
    }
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
    match group {
        Some(group) => group.member.using(py, |turn| run(turn, &input, &settings)),
        None => py.detach(|| run(&mut Alone::default(), &input, &settings)),
    }
}

fn run(exchange: &mut impl Exchange, input: &Input<'_>, settings: &Settings) -> PyResult<Fitted> {
    let outcome = wiresum_workers::train(exchange, input, settings, |_| {});
    outcome.map(Fitted::from).map_err(of_trainer)
}

/// Carries a Python exception through the trainer, for [`of_trainer`] to unwrap.
fn raised(error: PyErr) -> Error {
    Error::Exchange(Box::new(error))
}

impl Exchange for Turn<'_> {
    type Ticket = Pending<i32>;

    fn rank(&self) -> usize {
        self.group.rank()
    }

    fn world_size(&self) -> usize {
        self.group.world_size()
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<Pending<i32>, Error> {
        self.check().map_err(raised)?;
        let started = self.group.start_allreduce(words, Op::Sum);
        started.map_err(|error| raised(of_collective(error)))
    }

    fn wait_sum(&mut self, ticket: Pending<i32>, sum: &mut [i32]) -> Result<(), Error> {
        self.wait(ticket, sum).map_err(raised)
    }
}

/// A [`Solo`] that can be interrupted.
#[derive(Default)]
struct Alone {
    solo: Solo,
    watch: Watch<'static>,
}

impl Exchange for Alone {
    type Ticket = SoloTicket;

    fn rank(&self) -> usize {
        self.solo.rank()
    }

    fn world_size(&self) -> usize {
        self.solo.world_size()
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<SoloTicket, Error> {
        self.watch.check().map_err(raised)?;
        self.solo.start_sum(words)
    }

    fn wait_sum(&mut self, ticket: SoloTicket, sum: &mut [i32]) -> Result<(), Error> {
        self.solo.wait_sum(ticket, sum)
    }
}
