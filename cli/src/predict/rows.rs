//! Printing something for each row, as the rows are read.

use std::collections::HashMap;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::ops::ControlFlow;

use wiresum_data::{DataFile, Label};
use wiresum_trainer::model::{Model, Prediction};

use crate::failure::Failure;

type Out = BufWriter<StdoutLock<'static>>;

pub(super) fn print_predictions(model: &Model, file: &DataFile, json: bool) -> Result<(), Failure> {
    let texts = model.classes().iter().map(Label::text);
    let labels: HashMap<_, _> = texts.zip(json_labels(model)).collect();
    let mut printer = Printer::new(json, if json { "{\"predictions\":[" } else { "" });
    model.predict(file, |prediction| {
        printer.row(|out| match prediction {
            Prediction::Value(value) if json => Ok(serde_json::to_writer(out, &value)?),
            Prediction::Class(label) if json => out.write_all(labels[label.text()].as_bytes()),
            _ => writeln!(out, "{prediction}"),
        })
    })?;
    printer.finish()
}

pub(super) fn print_probabilities(
    model: &Model,
    file: &DataFile,
    json: bool,
) -> Result<(), Failure> {
    let opening = if json {
        let labels = json_labels(model).join(",");
        format!("{{\"labels\":[{labels}],\"probabilities\":[")
    } else {
        let cells: Vec<_> = model.classes().iter().map(csv_cell).collect();
        cells.join(",") + "\n"
    };
    let mut printer = Printer::new(json, &opening);
    model.probabilities(file, |probabilities| {
        printer.row(|out| {
            if json {
                return Ok(serde_json::to_writer(out, probabilities)?);
            }
            for (class, probability) in probabilities.iter().enumerate() {
                let comma = if class == 0 { "" } else { "," };
                write!(out, "{comma}{probability:?}")?;
            }
            writeln!(out)
        })
    })?;
    printer.finish()
}

/// A label as one cell, which a spreadsheet will not take for a formula.
fn csv_cell(label: &Label) -> String {
    let starts_formula = label.text().trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if starts_formula && label.number().is_none() {
        "'"
    } else {
        ""
    };
    if label.text().contains([',', ';', '"']) {
        format!("\"{guard}{}\"", label.text().replace('"', "\"\""))
    } else {
        format!("{guard}{}", label.text())
    }
}

/// Prints nothing before the first row, so that a file that cannot be read leaves no output.
struct Printer<'a> {
    out: Out,
    json: bool,
    /// What goes before the next row.
    lead: &'a str,
    printed: io::Result<()>,
}

impl Printer<'_> {
    fn new(json: bool, opening: &str) -> Printer<'_> {
        Printer {
            out: BufWriter::new(io::stdout().lock()),
            json,
            lead: opening,
            printed: Ok(()),
        }
    }

    fn row(&mut self, write: impl FnOnce(&mut Out) -> io::Result<()>) -> ControlFlow<()> {
        let lead = std::mem::replace(&mut self.lead, if self.json { "," } else { "" });
        let led = self.out.write_all(lead.as_bytes());
        self.printed = led.and_then(|()| write(&mut self.out));
        match self.printed {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    }

    fn finish(mut self) -> Result<(), Failure> {
        let closing = if self.json { "]}\n" } else { "" };
        let closed = self
            .printed
            .and_then(|()| self.out.write_all(closing.as_bytes()));
        match closed.and_then(|()| self.out.flush()) {
            // A reader that has seen enough, as `head` does, is no failure.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::run(format!(
                "could not write the predictions: {error}"
            ))),
            _ => Ok(()),
        }
    }
}

/// A label in JSON: a number if all of the model's labels are, and otherwise a string.
pub(super) fn json_labels(model: &Model) -> Vec<String> {
    let numeric = model.classes().iter().all(|label| label.number().is_some());
    let json = |label: &wiresum_data::Label| match label.text().parse::<i128>() {
        _ if !numeric => serde_json::json!(label.text()).to_string(),
        Ok(whole) => whole.to_string(),
        Err(_) => serde_json::json!(label.number()).to_string(),
    };
    model.classes().iter().map(json).collect()
}
