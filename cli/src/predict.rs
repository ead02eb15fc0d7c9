//! `wiresum predict`.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::Args;
use wiresum_data::{DataFile, IndexBase, Source};
use wiresum_workers::model::{Model, Prediction};

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum predict a9a.safetensors a9a.t
  bzcat new-rows.bz2 | wiresum predict model.safetensors -";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Predict {
    /// A model from `wiresum train --output`
    model: PathBuf,
    /// The rows: LIBSVM, CSV, IDX or .npy, gzipped or not. Labels are not needed
    data: PathBuf,
    /// A CSV column to pass over, if the labels are not where they were in training
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The first feature's index in a LIBSVM file [default: as in training]
    #[arg(long, value_name = "0|1")]
    index_base: Option<IndexBase>,
    /// Print one JSON object, with the list `predictions`
    #[arg(long)]
    json: bool,
}

impl Predict {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let model = Model::open(&self.model)?;
        let mut source = Source::new(&self.data);
        source.label_column = self.label;
        source.index_base = self.index_base;
        let mut file = DataFile::open_for(&source, model.schema()).map_err(Failure::usage)?;
        file.take_notes().for_each(|note| tracing::info!("{note}"));

        let mut printer = Printer {
            out: BufWriter::new(io::stdout().lock()),
            json: self.json,
            numeric_classes: model.classes().iter().all(|label| label.number().is_some()),
            rows: 0,
        };
        let mut printed = Ok(());
        model.predict(&file, |prediction| {
            printed = printer.row(prediction);
            if printed.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        match printed.and_then(|()| printer.finish()) {
            // A reader that has seen enough, as `head` does, is no failure.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::run(format!(
                "could not write the predictions: {error}"
            ))),
            _ => Ok(()),
        }
    }
}

struct Printer<W> {
    out: W,
    json: bool,
    numeric_classes: bool,
    rows: u64,
}

impl<W: Write> Printer<W> {
    fn row(&mut self, prediction: Prediction) -> io::Result<()> {
        self.rows += 1;
        if !self.json {
            return writeln!(self.out, "{prediction}");
        }
        let lead = if self.rows == 1 {
            "{\"predictions\":["
        } else {
            ","
        };
        self.out.write_all(lead.as_bytes())?;
        match prediction {
            Prediction::Value(value) => Ok(serde_json::to_writer(&mut self.out, &value)?),
            Prediction::Class(label) if self.numeric_classes => {
                match label.text().parse::<i128>() {
                    Ok(whole) => write!(self.out, "{whole}"),
                    Err(_) => Ok(serde_json::to_writer(&mut self.out, &label.number())?),
                }
            }
            other => Ok(serde_json::to_writer(&mut self.out, &other.to_string())?),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.json {
            self.out.write_all(b"]}\n")?;
        }
        self.out.flush()
    }
}
