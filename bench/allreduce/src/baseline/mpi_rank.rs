//! The Open MPI baseline under a cluster's launcher. Each rank starts `mpi.c`, which inherits the
//! launcher's variables and so takes that rank's place in MPI.

use std::env;
use std::ffi::OsString;
use std::iter;
use std::path::Path;
use std::process::Command;

use super::mpi::{Mpi, PROGRAM, tuning_for};
use super::runner::CoprocessRunner;
use crate::Error;
use crate::locality::Locality;
use crate::series::Series;
use crate::workload::Workload;

const PREFIX: &str = "OMPI_MCA_";

/// Whether the launcher speaks PMIx, or Slurm's PMI.
pub(crate) fn can_start() -> bool {
    let set = |name| env::var_os(name).is_some();
    matches!(wiresum_collective::launcher(), Some("mpirun" | "srun"))
        && (set("PMIX_RANK") || set("PMI_RANK") && set("SLURM_STEP_ID"))
}

/// The names of the MCA parameters that the user gave the launcher.
pub(crate) fn given_parameters() -> Vec<String> {
    let strip = |name: OsString| Some(name.to_str()?.strip_prefix(PREFIX)?.to_owned());
    env::vars_os().filter_map(|(name, _)| strip(name)).collect()
}

impl CoprocessRunner for Mpi {
    fn coprocess_command(
        &self,
        locality: &Locality,
        _: &str,
        folder: &Path,
    ) -> Result<Command, Error> {
        let (config, given) = (&locality.config, given_parameters());
        let is_given = |name: &str| given.iter().any(|other| other == name);
        let mut parameters: Vec<(&str, &str)> =
            tuning_for(config.world_size, locality.oversubscribed);
        // Our component may be installed on the cluster.
        parameters.push(("coll", "^wiresum"));
        if self.transport() == "tcp" {
            parameters.extend([("pml", "ob1"), ("btl", "tcp,self")]);
        }
        if !is_given("btl_tcp_if_exclude") {
            parameters.push(("btl_tcp_if_include", locality.interface.name.as_str()));
        }
        let mut command = Command::new(self.file(PROGRAM));
        command.current_dir(folder).env_remove("WIRESUM_SWITCH");
        command.args([config.rank, config.world_size].map(|number| number.to_string()));
        for (name, value) in parameters.into_iter().filter(|(name, _)| !is_given(name)) {
            command.env(format!("{PREFIX}{name}"), value);
        }
        Ok(command)
    }

    /// The ranks stay where the launcher has bound them.
    fn request(&self, ranks: usize, workload: &Workload, all: &[Series]) -> String {
        let cpus = iter::repeat_n(None, ranks);
        self.round_arguments(cpus, workload, all).join(" ")
    }
}
