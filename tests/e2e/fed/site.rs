//! A coordinator and three owners with identities, on loopback.

use super::{Party, folder, free_address};
use crate::common::stdout;
use crate::train_folder::Folder;

const OWNERS: usize = 3;

pub struct Site {
    pub folder: Folder,
    pub address: String,
}

impl Site {
    /// With identities for the coordinator and the owners, and their roster.
    pub fn new() -> Site {
        Site::in_folder(folder(OWNERS))
    }

    pub fn in_folder(folder: Folder) -> Site {
        let keygen = |name| {
            stdout(
                &folder
                    .wiresum(&format!("fed keygen {name} --output {name}.id"))
                    .assert()
                    .success(),
            )
        };
        folder.write(
            "roster",
            ["coordinator", "0", "1", "2"].map(keygen).concat(),
        );
        Site {
            folder,
            address: free_address(),
        }
    }

    /// It runs all of its rounds, and goes on with two owners.
    pub fn serve(&self, options: &str) -> Party<'_> {
        let unless = |name: &str, usual| if options.contains(name) { "" } else { usual };
        let algorithm = match options.contains("--dp-noise") {
            true => "",
            false => unless("--algorithm", "--algorithm scaffold"),
        };
        let threshold = unless("--threshold", "--threshold 2");
        self.serve_only(&format!(
            "--model softmax --l2 0.01 --tol 0 {algorithm} {threshold} {options}"
        ))
    }

    /// With no options but these and its keys.
    pub fn serve_only(&self, options: &str) -> Party<'_> {
        let line = format!(
            "serve --listen {} --clients {OWNERS} --identity coordinator.id --roster roster {options}",
            self.address,
        );
        Party::start(&self.folder, "coordinator", &line)
    }

    /// It agrees to a secure sum of two.
    pub fn join(&self, owner: usize, options: &str) -> Party<'_> {
        let consent = if options.contains("--threshold") {
            ""
        } else {
            "--threshold 1"
        };
        self.join_only(owner, &format!("{owner}.csv {consent} {options}"))
    }

    /// With no arguments but these and its keys.
    pub fn join_only(&self, owner: usize, arguments: &str) -> Party<'_> {
        let line = format!(
            "join {arguments} --coordinator {} --identity {owner}.id --roster roster",
            self.address
        );
        Party::start(&self.folder, owner, &line)
    }

    pub fn join_all(&self, options: &str) -> [Party<'_>; OWNERS] {
        [0, 1, 2].map(|owner| self.join(owner, &format!("--output model-{owner} {options}")))
    }
}

/// Rounds that take some milliseconds each, so that a test can act in the middle of a run.
pub const SLOW: &str = "--rounds 60 --local-steps 150 --secure";
