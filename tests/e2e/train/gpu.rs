//! `--device gpu`, on whatever Vulkan offers. Without a GPU that is Mesa's lavapipe.

use std::fmt::Write;
use std::sync::LazyLock;

use serde_json::Value;

use crate::common::{assert_fails, json, stderr, wiresum};
use crate::train_folder::{Folder, Sample, assert_close, number};

/// Each layout is also the name of a file that is stored in it.
const LAYOUTS: [&str; 2] = ["dense", "sparse"];
/// Has the Vulkan loader find no driver.
const NO_DRIVER: (&str, &str) = ("VK_DRIVER_FILES", "/nonexistent.json");

fn has_gpu() -> bool {
    static READY: LazyLock<bool> = LazyLock::new(|| wiresum_trainer::Device::Gpu.probe().is_ok());
    wiresum_testkit::require(*READY, "a Vulkan driver, such as mesa-vulkan-drivers")
}

/// Both layouts' files, with labels from 0 to `classes` − 1. `unit` changes a column's values.
fn folder(classes: u32, unit: impl Fn(usize, f64) -> f64) -> Folder {
    let mut random = fastrand::Rng::with_seed(7);
    let mut file = |columns: usize| {
        let mut text = String::new();
        for _ in 0..160 {
            let class = random.u32(..classes);
            write!(text, "{class}").unwrap();
            for column in 0..columns {
                if column < 6 || random.f64() < 0.02 {
                    let signal = f64::from(column as u32 % classes == class);
                    let value = unit(column, 3.0 * random.f64() + signal);
                    write!(text, " {}:{value:e}", column + 1).unwrap();
                }
            }
            text.push('\n');
        }
        text
    };
    Folder::with(&[("dense", &file(6)), ("sparse", &file(150))])
}

fn plain(classes: u32) -> Folder {
    folder(classes, |_, value| value)
}

#[track_caller]
fn assert_same_objective(gpu: &Value, cpu: &Value) {
    let objective = number(cpu, "objective");
    assert_close(number(gpu, "objective"), objective, 1e-4 * objective.abs());
}

/// Trains on both devices, in both layouts. The models are left as `DEVICE-LAYOUT`.
#[track_caller]
fn assert_devices_agree(folder: &Folder, options: &str) {
    for layout in LAYOUTS {
        let [gpu, cpu] = ["gpu", "cpu"].map(|device| {
            let options = options.replace("LAYOUT", layout);
            folder.train(&format!(
                "{layout} {options} --device {device} --output {device}-{layout}"
            ))
        });
        assert_eq!(gpu["kernel"], format!("{layout}-gpu"));
        assert_ne!(gpu["kernel"], cpu["kernel"]);
        assert_eq!(gpu["converged"], cpu["converged"], "{layout} {options}");
        assert_same_objective(&gpu, &cpu);
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn every_model_reaches_the_objective_of_the_cpu() {
    if !has_gpu() {
        return;
    }
    for (model, classes) in [
        ("logistic", 2),
        ("svm", 2),
        ("linear", 3),
        ("poisson", 3),
        ("softmax", 3),
    ] {
        assert_devices_agree(&plain(classes), &format!("--model {model} --l2 0.02"));
    }
}

#[test]
fn newton_steps_run_on_the_gpu_and_see_through_nearly_equal_columns() {
    if !has_gpu() {
        return;
    }
    let folder = plain(3);
    folder.write(
        "sessions",
        include_str!("../../fixtures/tables/sessions.csv"),
    );
    let sessions = folder.train("sessions --device gpu");
    assert_close(number(&sessions, "objective"), 0.383754, 1e-6);
    let newton = |device| format!("sparse --model softmax --solver newton --device {device} -n 2");
    let [gpu, cpu] = ["gpu", "cpu"].map(|device| folder.train(&newton(device)));
    assert!(
        gpu["kernel"] == "f64-gpu" && gpu["converged"] == true,
        "{gpu}"
    );
    assert_same_objective(&gpu, &cpu);
}

#[test]
fn l1_leaves_exact_zeros_and_a_model_can_be_trained_on() {
    if !has_gpu() {
        return;
    }
    let folder = plain(2);
    assert_devices_agree(&folder, "--l1 0.01 --l2 0.01");
    let zeros = |model| {
        let (_, weights) = folder.tensor(model, "weight");
        weights.iter().filter(|&&weight| weight == 0.0).count()
    };
    assert!(zeros("gpu-sparse") > 100);
    assert!(zeros("gpu-sparse").abs_diff(zeros("cpu-sparse")) <= 2);
    for layout in LAYOUTS {
        folder.write(
            &format!("start-{layout}"),
            folder.read(&format!("cpu-{layout}")),
        );
    }
    assert_devices_agree(&folder, "--init start-LAYOUT --l2 0.1 --epochs 2");
    assert_devices_agree(&folder, "--solver sgd --step 0.05 --epochs 3");
}

#[test]
#[ignore = "slow: run by make test-all"]
fn features_on_wildly_different_scales_train_as_on_the_cpu() {
    if has_gpu() {
        let unit = |column, value: f64| match column % 4 {
            0 => 1e5 + value,
            1 => 1e-12 * value,
            2 if column < 6 => 1e22 * value,
            _ => value,
        };
        assert_devices_agree(&folder(2, unit), "--l2 0.02");
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn rounded_features_train_as_on_the_cpu() {
    if !has_gpu() {
        return;
    }
    let sample = Sample::new(3, 100, 150, 3);
    let folder = Folder::with(&[("wide", &sample.libsvm(&["0", "1", "2"]))]);
    for (bits, model) in [(1, "linear"), (3, "softmax"), (8, "linear")] {
        let options = format!("wide --bits {bits} --model {model} --l2 1");
        let gpu = folder.train(&format!("{options} --device gpu"));
        assert_eq!(gpu["kernel"], format!("packed{bits}-gpu"));
        assert_same_objective(&gpu, &folder.train(&options));
    }
}

#[test]
fn data_parallelism_is_refused_before_any_data_is_read() {
    Folder::with(&[]).refuses(
        "train absent -n 2 --parallel data --device gpu",
        "--parallel model",
    );
}

#[test]
fn cpu_and_gpu_ranks_share_a_job() {
    if !has_gpu() {
        return;
    }
    let folder = plain(3);
    for layout in LAYOUTS {
        let options = format!("{layout} --model softmax --l2 0.05 --batch 32 --micro-batch 8");
        let script = format!(
            r#"[ $WIRESUM_RANK = 1 ] || export WIRESUM_DEVICE=gpu; exec "$0" train --json {options}"#
        );
        let mixed = json(&mut folder.as_ranks("-n 3", &script));
        assert!(mixed["kernel"].as_str().unwrap().ends_with("-gpu"));
        assert_same_objective(&mixed, &folder.train(&options));
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn weights_repeat_bit_for_bit_with_the_pipeline_on_or_off() {
    if !has_gpu() {
        return;
    }
    let folder = plain(2);
    for layout in LAYOUTS {
        let [on, off] = ["on", "off"].map(|pipeline| {
            folder.train(&format!(
                "{layout} -n 2 --device gpu --epochs 3 --batch 64 --micro-batch 8 \
                 --pipeline {pipeline} --output model"
            ));
            folder.tensor("model", "weight")
        });
        assert_eq!(on, off);
    }
}

#[test]
fn a_resumed_run_ends_with_the_weights_of_an_unbroken_one() {
    if !has_gpu() {
        return;
    }
    let folder = plain(2);
    for layout in LAYOUTS {
        let train = |options: &str| folder.train(&format!("{layout} --device gpu {options}"));
        train("--epochs 5 --output unbroken");
        train(&format!("--epochs 2 --checkpoint {layout}.state"));
        train(&format!(
            "--epochs 5 --checkpoint {layout}.state --resume --output resumed"
        ));
        assert_eq!(
            folder.tensor("resumed", "weight"),
            folder.tensor("unbroken", "weight")
        );
    }
}

#[test]
fn a_rank_without_columns_trains() {
    if has_gpu() {
        let folder = Folder::with(&[("one", "1 1:2\n0 1:1\n1 1:1.5\n0 1:1.7\n")]);
        let options = "one --l2 0.1 -n 2";
        let gpu = folder.train(&format!("{options} --device gpu"));
        assert_same_objective(&gpu, &folder.train(options));
    }
}

#[test]
fn without_a_driver_every_rank_fails_and_doctor_says_why() {
    let (folder, (variable, value)) = (plain(2), NO_DRIVER);
    let mut alone = folder.wiresum("train dense --device gpu");
    assert_fails(alone.env(variable, value), 1, "mesa-vulkan-drivers");

    let script = format!(
        r#"[ $WIRESUM_RANK = 0 ] || export WIRESUM_DEVICE=gpu {variable}={value}; exec "$0" train dense"#
    );
    let said = stderr(&folder.as_ranks("-n 2", &script).assert().failure());
    assert!(said.contains("Vulkan finds no GPU"), "{said}");
    assert!(said.contains("rank 1: Vulkan finds no GPU"), "{said}");

    let found = json(wiresum("doctor --json").env(variable, value));
    assert_eq!(found["tools"]["gpu"]["ready"], false);
    assert!(
        found["tools"]["gpu"]["problems"]
            .to_string()
            .contains("Vulkan finds no GPU")
    );
}

#[test]
fn a_variable_picks_the_gpu_and_a_software_one_is_pointed_out() {
    if !has_gpu() {
        return;
    }
    let folder = plain(2);
    let mut train = folder.wiresum("train dense --device gpu --epochs 1");
    assert_fails(train.env("WIRESUM_GPU", "99"), 2, "part of a name: 0 is");
    let run = train.env("WIRESUM_GPU", "llvmpipe").assert();
    if wiresum_testkit::require(!stderr(&run).contains("no GPU here"), "mesa-vulkan-drivers") {
        let said = stderr(&run.success());
        assert!(
            said.contains("is software") && !said.contains("error"),
            "{said}"
        );
        let found = json(wiresum("doctor --json").env("WIRESUM_GPU", "llvmpipe"));
        assert_eq!(found["tools"]["gpu"]["ready"], true);
        assert!(
            found["tools"]["gpu"]["advice"]
                .to_string()
                .contains("is software")
        );
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn reference_sets_reach_the_objective_of_the_cpu() {
    let Some(sets) = wiresum_testkit::reference_data().filter(|_| has_gpu()) else {
        return;
    };
    let optima = std::fs::read(sets.join("optima.json")).unwrap();
    for set in serde_json::from_slice::<Vec<Value>>(&optima).unwrap() {
        let [file, model] = ["file", "model"].map(|key| set[key].as_str().unwrap());
        // A software GPU takes many minutes over these, and is slow on a9a.
        if ["news20.t", "fashion-mnist"].contains(&file) {
            continue;
        }
        let limit = if file == "a9a" { "--epochs 2" } else { "" };
        let [gpu, cpu] = ["gpu", "cpu"].map(|device| {
            let options = format!(
                "--model {model} --l2 {} --device {device} {limit}",
                set["l2"]
            );
            json(wiresum(&format!("train --json {file} {options}")).current_dir(&sets))
        });
        assert_same_objective(&gpu, &cpu);
    }
}
