//! A benchmark's report, as a table or as JSON.

use std::fmt::Display;

use serde::Serialize;

use crate::failure::Failure;
use crate::output;

pub(crate) fn print_report(report: &(impl Serialize + Display), json: bool) -> Result<(), Failure> {
    match json {
        true => output::print_json(report),
        false => output::print(report),
    }
}
