//! Model files. One that opens can predict, be scored, be exported and be trained on.

use std::fs;
use std::ops::ControlFlow;

use wiresum_data::{DataFile, Source};
use wiresum_trainer::model::{Files, Model, TrainingTask, export_liblinear};
use wiresum_trainer::{Coefficients, Family, LocalCommunicator, Settings, train};

use super::{DENSE, TABLE, path, taken, write};
use crate::input::Input;
use crate::{Target, assert_printable};

pub const MODEL: Target = Target {
    name: "model",
    run,
    seeds: || {
        let seed = |(text, family)| {
            let mut files = Files::new(Source::new(write("data", text)));
            files.output = Some(path("model"));
            fit(&files, family, 1).unwrap();
            let file = fs::read(path("model")).unwrap();
            let (length, rest) = file.split_first_chunk().unwrap();
            let (header, tensors) = rest.split_at(u64::from_le_bytes(*length) as usize);
            [header, b"\n", tensors].concat()
        };
        let samples = [
            (TABLE, Family::Softmax),
            (DENSE, Family::Logistic),
            (DENSE, Family::Svm),
            (DENSE, Family::Linear),
            (DENSE, Family::Poisson),
        ];
        Vec::from(samples.map(seed))
    },
};

/// Trains as `wiresum train` does. Unless that is refused, the model is finite.
pub fn fit(files: &Files, family: Family, epochs: usize) -> Option<()> {
    let (solo, mut settings) = (&mut LocalCommunicator::new(), Settings::new(family));
    settings.epochs = Some(epochs);
    let job = taken(TrainingTask::load(solo, files, family, assert_printable))?;
    let outcome = taken(train(solo, &job.input(), &settings, |_| {}))?;
    assert_finite(&outcome.coefficients);
    taken(job.save(solo, &outcome.coefficients))
}

fn assert_finite(model: &Coefficients) {
    let mut values = model.weights.iter().chain(&model.bias);
    assert!(values.all(|value| value.is_finite()), "{model:?}");
}

/// The first line is the header, which gets its length. With none, the rest is the whole file.
fn run(input: &[u8]) -> bool {
    let mut input = Input(input);
    let file = match input.until(b'\n') {
        [] => input.0.to_vec(),
        header => [&(header.len() as u64).to_le_bytes(), header, input.0].concat(),
    };
    let file = write("model", file);
    let Some(model) = taken(Model::open(&file)) else {
        return false;
    };
    let Coefficients { weights, bias } = model.coefficients();
    assert_eq!(weights.len(), bias.len() * model.schema().features);
    assert_finite(model.coefficients());
    for text in [DENSE, TABLE, "1,2,3,4\n0,6,7,8\n"] {
        apply(&model, &Source::new(write("data", text)));
    }
    taken(export_liblinear(&file, &path("exported")));
    let mut files = Files::new(Source::new(write("data", DENSE)));
    files.init = Some(file);
    fit(&files, model.family(), 1);
    true
}

fn apply(model: &Model, source: &Source) -> Option<()> {
    let mut file = taken(DataFile::open_for(source, model.schema()))?;
    taken(model.predict(&file, |prediction| {
        assert!(!prediction.to_string().contains(char::is_control));
        ControlFlow::Continue(())
    }))?;
    taken(model.probabilities(&file, |shares| {
        assert!(
            (shares.iter().sum::<f64>() - 1.0).abs() < 1e-6,
            "{shares:?}"
        );
        ControlFlow::Continue(())
    }));
    taken(model.metrics(&mut file, assert_printable)).map(drop)
}
