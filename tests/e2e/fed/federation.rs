//! A coordinator and three clients with identities, on loopback.

use super::{Party, folder, free_address};
use crate::common::stdout;
use crate::train_folder::Folder;

const CLIENTS: usize = 3;

pub struct Federation {
    pub folder: Folder,
    pub address: String,
}

impl Federation {
    /// With identities for the coordinator and the clients, and their roster.
    pub fn new() -> Federation {
        Federation::in_folder(folder(CLIENTS))
    }

    pub fn in_folder(folder: Folder) -> Federation {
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
        Federation {
            folder,
            address: free_address(),
        }
    }

    /// It runs all of its rounds, and goes on with two clients.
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
            "serve --listen {} --clients {CLIENTS} --identity coordinator.id --roster roster {options}",
            self.address,
        );
        Party::start(&self.folder, "coordinator", &line)
    }

    /// It agrees to a secure sum of two.
    pub fn join(&self, client: usize, options: &str) -> Party<'_> {
        let consent = if options.contains("--threshold") {
            ""
        } else {
            "--threshold 1"
        };
        self.join_only(client, &format!("{client}.csv {consent} {options}"))
    }

    /// With no arguments but these and its keys.
    pub fn join_only(&self, client: usize, arguments: &str) -> Party<'_> {
        let line = format!(
            "join {arguments} --coordinator {} --identity {client}.id --roster roster",
            self.address
        );
        Party::start(&self.folder, client, &line)
    }

    pub fn join_all(&self, options: &str) -> [Party<'_>; CLIENTS] {
        [0, 1, 2].map(|client| self.join(client, &format!("--output model-{client} {options}")))
    }
}

/// Rounds that take some milliseconds each, so that a test can act in the middle of a run.
pub const SLOW: &str = "--rounds 60 --local-steps 150 --secure";
