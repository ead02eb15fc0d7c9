//! `wiresum run`: any command, once for each rank of a lab.

use std::ffi::OsString;
use std::process::Command;

use clap::Args;

use crate::failure::Failure;
use crate::placement::{Placement, Role};
use crate::relaunch::run_in_lab;

const EXAMPLES: &str = "\
Examples:
  wiresum run -n 4 -- sh -c 'echo rank $WIRESUM_RANK of $WIRESUM_WORLD_SIZE'
  sudo wiresum run -n 8 --engine xdp --loss 0.01 --rate 1gbit -- ./my-program";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Run {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    placement: Placement,
}

impl Run {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let role = self.placement.workers.map(|_| self.placement.role());
        let Some(Role::Launcher(spec)) = role.transpose()? else {
            return Err(Failure::usage(
                "run needs -n N, the number of ranks to start. For a running switch, set \
                 WIRESUM_SWITCH and start the command directly, or with mpirun, srun or torchrun",
            ));
        };
        let timeout = self.placement.timeout;
        let timeout = timeout.map(|timeout| ("WIRESUM_TIMEOUT", timeout.as_secs_f64().to_string()));
        let command = || {
            let mut command = Command::new(&self.command[0]);
            command.args(&self.command[1..]).envs(timeout.clone());
            command
        };
        Ok(run_in_lab(&spec, command)?)
    }
}
