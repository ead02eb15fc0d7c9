//! `--protocol switchml` as a user meets it.

use crate::common::{assert_fails, json, wiresum};
use crate::switch_harness::Switch;
use crate::train_folder::{Folder, Sample};

#[test]
fn the_benchmark_checks_integer_and_float_sums_and_names_the_protocol() {
    let engine = if wiresum_testkit::privileged() {
        "xdp"
    } else {
        "udp"
    };
    for options in [
        "--sizes 4,65KiB --type i32 --loss 0.05".to_owned(),
        format!("--sizes 4,65KiB --type f32 --engine {engine}"),
        "--sizes 8,65KiB --type f64".to_owned(),
        "--sizes 4,65KiB --type f32 --precision block".to_owned(),
        "--sizes 8,65KiB --type f64 --precision block".to_owned(),
    ] {
        let report = json(&mut wiresum(&format!(
            "bench allreduce -n 3 --protocol switchml --iterations 3 --json {options}"
        )));
        assert_eq!(report["results"][1]["protocol"], "switchml");
    }
}

#[test]
fn training_gives_the_model_of_the_native_protocol() {
    let folder = Folder::with(&[("data", &Sample::new(1, 300, 20, 2).libsvm(&["0", "1"]))]);
    for (output, options) in [
        ("native", ""),
        ("switchml", "--protocol switchml --loss 0.05"),
    ] {
        folder.train(&format!("data -n 3 --epochs 3 --output {output} {options}"));
    }
    assert!(folder.read("native") == folder.read("switchml"));
}

#[test]
fn a_running_switch_serves_its_controller_and_its_status() {
    let mut switch = Switch::local("--protocol switchml --controller 127.0.0.1:0");
    let controller = switch.logged("controller is at ");
    let mut rank = wiresum("bench allreduce --sizes 1KiB --iterations 50 --world-size 1 --json");
    rank.env("WIRESUM_SWITCH", &switch.address)
        .env("WIRESUM_PROTOCOL", "switchml")
        .env("WIRESUM_CONTROLLER", controller);
    assert_eq!(json(&mut rank)["results"][0]["engine"], "udp");
    let job = &switch.status()["jobs"][0];
    assert_eq!(job["state"], "running");
    assert!(job["completed"].as_u64().unwrap() >= 50);
}

#[test]
fn ranks_of_two_launches_make_no_job_though_they_have_one_name() {
    let mut switch = Switch::local("--protocol switchml --controller 127.0.0.1:0");
    let (controller, address) = (switch.logged("controller is at "), &switch.address);
    let run = |rank: usize, launch: usize| {
        let mut command = wiresum(&format!(
            "bench allreduce --sizes 4 --iterations 3 --job j --protocol switchml --timeout 10 \
             --switch {address} --controller {controller}"
        ));
        command
            .env("OMPI_COMM_WORLD_SIZE", "2")
            .env("OMPI_COMM_WORLD_RANK", rank.to_string());
        command
            .env("PMIX_NAMESPACE", launch.to_string())
            .output()
            .unwrap()
            .status
            .code()
    };
    for (launches, status) in [([7, 7], 0), ([8, 9], 1)] {
        let statuses = std::thread::scope(|scope| {
            [0, 1]
                .map(|rank| scope.spawn(move || run(rank, launches[rank])))
                .map(|it| it.join().unwrap())
        });
        assert_eq!(statuses, [Some(status); 2]);
    }
}

#[test]
fn what_switchml_has_no_room_for_is_refused_with_the_reason() {
    let switch = "switch --listen 127.0.0.1:0 --protocol switchml";
    let rank = "bench allreduce --switch 127.0.0.1:1 --job j --rank 0 --world-size";
    for (arguments, message) in [
        (format!("{switch} --key-file key"), "has no key"),
        (
            format!("{switch} --upstream 127.0.0.1:1"),
            "cannot be stacked",
        ),
        (format!("{switch} --max-jobs 2"), "one job at a time"),
        (
            "switch --listen 127.0.0.1:0 --controller 127.0.0.1:0".to_owned(),
            "is for --protocol",
        ),
        (
            "run -n 33 --protocol switchml -- true".to_owned(),
            "32 ranks at most",
        ),
        (format!("{rank} 33 --protocol switchml"), "32 ranks at most"),
        (
            format!("{rank} 2 --protocol switchml --key-file key"),
            "has no key",
        ),
        (
            format!("{rank} 2 --protocol switchml --controller nowhere"),
            "is not HOST:PORT",
        ),
        (
            format!("{rank} 2 --controller 127.0.0.1:1"),
            "only switchml and mpitofino have a controller",
        ),
    ] {
        assert_fails(&mut wiresum(&arguments), 2, message);
    }
}
