//! Gossip between processes.

use super::{Party, folder, free_address};
use crate::common::json;
use crate::train_folder::{Folder, assert_close, number};

fn peers<'a, const N: usize>(
    folder: &'a Folder,
    options: impl Fn(usize) -> &'a str,
) -> [Party<'a>; N] {
    let addresses = [(); N].map(|()| free_address()).join(",");
    std::array::from_fn(|rank| {
        let line = format!(
            "gossip {rank}.csv --model softmax --peers {addresses} --rank {rank} --output model-{rank} {}",
            options(rank)
        );
        Party::start(folder, rank, &line)
    })
}

#[test]
fn one_round_of_gossip_keeps_the_mean_that_the_switch_computes() {
    let folder = folder(1);
    let options = "all.csv --model softmax --clients 5 --rounds 1 --step 0.1 --partition dirichlet:0.5 --json";
    let weights = ["switch", "ring", "expander"].map(|topology| {
        let result = json(&mut folder.wiresum(&format!(
            "fed simulate {options} --topology {topology} --output m"
        )));
        assert_eq!(result["clients"].as_array().unwrap().len(), 5);
        folder.tensor("m", "weight").1
    });
    for gossiped in &weights[1..] {
        assert!(
            gossiped
                .iter()
                .zip(&weights[0])
                .all(|(a, b)| (a - b).abs() < 1e-4 && *b != 0.0)
        );
    }
}

#[test]
fn a_ring_closes_over_peers_that_are_killed_and_ends_with_one_model() {
    let folder = folder(5);
    let [first, second, third, fourth, fifth] = peers(
        &folder,
        |_| "--rounds 400 --local-steps 20 --batch 16 --test test.csv",
    );
    first.logs("round 3 of");
    drop((second, fourth));
    let results = [first, third, fifth].map(Party::result);
    for result in &results {
        assert_eq!(
            (
                &result["peers_at_end"],
                &result["history"][399]["survivors"]
            ),
            (&3.into(), &3.into())
        );
        assert!(
            number(result, "test_accuracy") > 0.55,
            "{}",
            result["test_accuracy"]
        );
        assert_close(
            number(result, "objective"),
            number(&results[0], "objective"),
            1e-12,
        );
    }
    assert!(
        folder.read("model-0") == folder.read("model-2")
            && folder.read("model-0") == folder.read("model-4")
    );
}

#[test]
fn peers_with_different_settings_all_say_so() {
    let folder = folder(2);
    for peer in peers::<2>(&folder, |rank| ["--l2 0.1", "--l2 0.2"][rank]) {
        peer.fails(2, "other settings: l2 is");
    }
}

#[test]
fn a_peer_that_is_left_alone_keeps_its_model_and_fails() {
    let folder = folder(3);
    let [first, second, third] = peers(&folder, |_| "--rounds 400 --local-steps 20 --batch 16");
    first.logs("round 3 of");
    drop((second, third));
    first.fails(1, "its own rows alone");
    assert!(folder.path("model-0").exists());
}
