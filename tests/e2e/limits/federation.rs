//! The limits of a federation.

use super::rlimits::{Rlimits, empty, refused};

/// For each of the processes.
const ROOMY: Rlimits = Rlimits {
    mebibytes: 2048,
    cpu_seconds: 60,
};

fn rows(count: usize) -> String {
    String::from_iter((0..count).map(|row| format!("{} 1:{}\n", row % 2, row % 7)))
}

#[test]
fn more_clients_peers_rounds_or_parameters_are_refused() {
    let folder = empty();
    folder.write("data", rows(300));
    folder.write("wide", format!("0 1:1\n1 {}:1\n", 1 << 24));
    folder.write("middling", "0 1:1\n1 1024:1\n");
    for (arguments, limit) in [
        ("data --clients 256", "1 to 255"),
        ("data --clients 65 --topology ring", "2 to 64"),
        ("data --clients 2 --rounds 100001", "1 to 100000"),
        ("wide --clients 2", "the limit is 16777216"),
        ("middling --clients 2 --algorithm newton", "newton is 1024"),
    ] {
        refused(&folder, &format!("fed simulate {arguments}"), limit);
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn the_most_clients_peers_and_parameters_train() {
    let folder = empty();
    folder.write("data", rows(300));
    folder.write("wide", format!("0 1:1\n1 {}:1\n", (1 << 24) - 1));
    for arguments in [
        "data --clients 255",
        "data --clients 64 --topology ring",
        "wide --clients 2",
    ] {
        let options = "--rounds 1 --step 0.1 --local-steps 1 --timeout 120";
        let said = ROOMY.works(&folder, &format!("fed simulate {arguments} {options}"));
        assert!(said.contains("objective 0.6"), "{said}");
    }
}
