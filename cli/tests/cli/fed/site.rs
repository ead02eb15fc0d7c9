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
        let folder = folder(OWNERS);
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

    pub fn serve(&self, options: &str) -> Party<'_> {
        let line = format!(
            "serve --listen {} --clients {OWNERS} --model softmax --l2 0.01 --algorithm {} \
             --identity coordinator.id --roster roster {options}",
            self.address,
            if options.contains("--dp-noise") {
                "fedavg"
            } else {
                "scaffold"
            }
        );
        Party::start(&self.folder, "coordinator", &line)
    }

    pub fn join(&self, owner: usize, options: &str) -> Party<'_> {
        let line = format!(
            "join {owner}.csv --coordinator {} --identity {owner}.id --roster roster {options}",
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
