//! Models that an `f32` cannot hold.

use std::fs;
use std::ops::ControlFlow;

use wiresum_data::{DataFile, Source};
use wiresum_trainer::model::{Files, Model, Prediction, TestScore, TrainingTask};
use wiresum_trainer::{Coefficients, Communicator, Family};

use crate::common::threads::on_ranks;

#[test]
fn a_model_is_stored_and_applied_in_f64_if_any_rank_needs_it() {
    let folder = tempfile::tempdir().unwrap();
    let (data, output) = (folder.path().join("data"), folder.path().join("model"));
    fs::write(&data, "y,start,end\n7,1700000000001,1700000000008\n").unwrap();
    let mut files = Files::new(Source::new(&data));
    (files.test, files.output) = (Some(Source::new(&data)), Some(output.clone()));
    for (end, dtype, version, expected) in [(1.0, "F32", "1", 7.0), (1.0 + 1e-12, "F64", "2", 8.7)]
    {
        let weights = [-1.0, end];
        let scores = on_ranks(2, |communicator| {
            let job = TrainingTask::load(communicator, &files, Family::Linear, drop).unwrap();
            let mine = Coefficients {
                weights: vec![weights[communicator.rank()]],
                bias: vec![0.0],
            };
            job.save(communicator, &mine).unwrap();
            job.test(communicator, &mine).unwrap()
        });
        let is_right = |value: f64| (value - expected).abs() < 1e-3;
        assert!(matches!(scores[0], Some(TestScore::Rmse(error)) if is_right(7.0 + error)));

        let text = String::from_utf8_lossy(&fs::read(&output).unwrap()).into_owned();
        assert!(text.contains(&format!(r#""format_version":"{version}""#)));
        assert_eq!(text.matches(dtype).count(), 2);
        let model = Model::open(&output).unwrap();
        assert_eq!(model.coefficients().weights, weights);
        let file = DataFile::open_for(&Source::new(&data), model.schema()).unwrap();
        let mut predictions = Vec::new();
        let predicted = model.predict(&file, |prediction| {
            predictions.push(prediction);
            ControlFlow::Continue(())
        });
        predicted.unwrap();
        assert!(matches!(predictions[..], [Prediction::Value(value)] if is_right(value)));
    }
}
