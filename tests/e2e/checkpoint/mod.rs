//! `train --checkpoint`, `--resume` and `--parallel`, with real processes and files.

mod kills;
mod parallel;
mod refusals;
mod resuming;

use serde_json::Value;

use crate::train_folder::{Folder, Sample};

/// `dense` and `sparse` have the labels 0 and 1, and `three` has 0 to 2.
fn folder() -> Folder {
    let mut sparse = Sample::new(2, 200, 300, 2);
    let mut random = fastrand::Rng::with_seed(3);
    for row in &mut sparse.rows {
        let rare = row.iter_mut().skip(4).filter(|_| random.u8(..) > 8);
        rare.for_each(|value| *value = 0.0);
    }
    Folder::with(&[
        ("dense", &Sample::new(1, 200, 20, 2).libsvm(&["0", "1"])),
        ("sparse", &sparse.libsvm(&["0", "1"])),
        (
            "three",
            &Sample::new(4, 200, 20, 3).libsvm(&["0", "1", "2"]),
        ),
    ])
}

fn objectives(result: &Value) -> Vec<f64> {
    let history = result["history"].as_array().unwrap().iter();
    history
        .map(|epoch| epoch["objective"].as_f64().unwrap())
        .collect()
}
