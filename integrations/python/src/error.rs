//! Our errors as the exceptions of `_errors.py`.

use pyo3::prelude::*;

pyo3::import_exception!(wiresum._errors, Error);
pyo3::import_exception!(wiresum._errors, UsageError);

/// The libraries' messages name the command's options. These are the arguments in their place.
const ARGUMENTS: [(&str, &str); 14] = [
    ("--batch", "batch"),
    ("--class-weight", "class_weight"),
    ("--epochs", "epochs"),
    ("needs --job", "needs job="),
    ("--l1", "l1"),
    ("--l2", "l2"),
    ("--micro-batch", "micro_batch"),
    ("--model", "model"),
    ("needs --rank", "needs rank="),
    ("--seed", "random_state"),
    ("--solver", "solver"),
    ("--step", "step"),
    ("needs --world-size", "needs world_size="),
    ("same files and options", "same data and parameters"),
];

pub(crate) fn usage(message: impl Into<String>) -> PyErr {
    UsageError::new_err(message.into())
}

pub(crate) fn failure(message: impl Into<String>) -> PyErr {
    Error::new_err(message.into())
}

pub(crate) fn of_collective(error: wiresum_collective::Error) -> PyErr {
    match error.is_usage() {
        true => usage(reworded(&error)),
        false => Error::new_err((error.to_string(), error.rank())),
    }
}

pub(crate) fn of_trainer(error: wiresum_trainer::Error) -> PyErr {
    match error {
        wiresum_trainer::Error::Communicator(cause) => match cause.downcast::<PyErr>() {
            Ok(raised) => *raised,
            Err(other) => failure(other.to_string()),
        },
        _ if error.is_usage() => usage(reworded(&error)),
        _ => failure(reworded(&error)),
    }
}

fn reworded(error: &impl ToString) -> String {
    let reword = |text: String, &(option, argument)| text.replace::<&str>(option, argument);
    ARGUMENTS.iter().fold(error.to_string(), reword)
}
