//! Writing a model in LIBLINEAR's text format.

use std::io::{self, Write};
use std::path::Path;

use wiresum_data::{AtomicFile, Destination, IndexBase, Label};

use super::classes::list;
use super::predict::Model;
use crate::{Error, Family};

/// Bytes written at a time.
const PIECE: usize = 1 << 16;

/// Writes the model in the file `input` to `output`, such that `liblinear-predict` gives its
/// predictions. A model for which it would not is refused.
pub fn export_liblinear(input: &Path, output: &Path) -> Result<(), Error> {
    let model = Model::open(input)?;
    let header = header(&model).map_err(|problem| Error::in_file(input, problem))?;
    let destination = Destination::check(output, "model").map_err(Error::usage)?;
    if destination.is(input) {
        return Err(Error::in_file(input, "--output would replace this model"));
    }
    let written = destination
        .begin()
        .and_then(|draft| write_weights(&model, draft.write(header.as_bytes())?))
        .and_then(AtomicFile::publish);
    written.map_err(|error| Error::Failed(destination.problem(&error)))
}

fn header(model: &Model) -> Result<String, String> {
    let mut labels = whole_numbers(model.classes())?;
    let solver = match model.family() {
        Family::Poisson => {
            return Err(
                "LIBLINEAR has no Poisson model, and would predict the logarithms of \
                        the counts; use wiresum predict"
                    .into(),
            );
        }
        Family::Linear => "L2R_L2LOSS_SVR",
        Family::Svm => "L2R_L2LOSS_SVC",
        // As L2R_LR it would give probabilities too, but not those of softmax.
        Family::Softmax if labels.len() > 2 => "MCSVM_CS",
        Family::Logistic | Family::Softmax => "L2R_LR",
    };
    if model.schema().index_base == IndexBase::Zero {
        return Err(
            "this model's features are numbered from 0, and LIBLINEAR reads only files \
                    that number them from 1; train on such a file"
                .into(),
        );
    }
    // A single column of weights speaks for the first label.
    if labels.len() == 2 {
        labels.reverse();
    }
    let classes = match labels.len() {
        0 => "nr_class 2".into(),
        count => format!("nr_class {count}\nlabel {}", labels.join(" ")),
    };
    let features = model.schema().features;
    Ok(format!(
        "solver_type {solver}\n{classes}\nnr_feature {features}\nbias 1\nw\n"
    ))
}

fn whole_numbers(classes: &[Label]) -> Result<Vec<String>, String> {
    let whole =
        |label: &Label| {
            let number = label.number();
            let number = number.filter(|&number| f64::from(number as i32) == number);
            number.map(|number| (number as i32).to_string()).ok_or_else(|| {
            format!(
                "LIBLINEAR's labels are 32-bit whole numbers, and this model has the label {}; \
                 train on a file with numbered classes",
                list([label])
            )
        })
        };
    classes.iter().map(whole).collect()
}

/// A line for each feature, and a last one for the bias.
fn write_weights<'a>(model: &Model, mut draft: AtomicFile<'a>) -> io::Result<AtomicFile<'a>> {
    let (coefficients, features) = (model.coefficients(), model.schema().features);
    let (outputs, mut text) = (coefficients.bias.len(), Vec::new());
    for feature in 0..=features {
        let weight = |output: usize| match feature < features {
            true => coefficients.weights[output * features + feature],
            false => coefficients.bias[output],
        };
        if outputs == 2 {
            write!(text, "{:?} ", weight(1) - weight(0))?;
        } else {
            (0..outputs).try_for_each(|output| write!(text, "{:?} ", weight(output)))?;
        }
        text.push(b'\n');
        if text.len() >= PIECE {
            draft = draft.write(&text)?;
            text.clear();
        }
    }
    draft.write(&text)
}
