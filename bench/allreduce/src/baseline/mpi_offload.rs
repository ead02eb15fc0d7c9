//! The Open MPI baseline's program again, with our component loaded and the switch running.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use wiresum_bench_common::files::FileError;
use wiresum_collective::Protocol;
use wiresum_lab::Lab;

use super::mpi::{Mpi, output};
use super::runner::Runner;
use crate::machine::Machine;
use crate::series::Series;
use crate::system::SystemUnderTest;
use crate::workload::Workload;
use crate::{Baseline, Error};

const COMPONENT: &str = "mca_coll_wiresum.so";

pub(crate) struct MpiOffload {
    mpi: Mpi,
    component_path: String,
}

impl MpiOffload {
    pub(crate) fn build(arguments: &[String]) -> Result<MpiOffload, Error> {
        let mpi = Mpi::build(arguments)?;
        // The ranks run in that folder, and a path with a colon could not stand in a list.
        let link = mpi.file(COMPONENT);
        symlink(component()?, &link).map_err(FileError::at(&link))?;
        let answer = output(Command::new("ompi_info").args(["--parsable", "--path", "pkglibdir"]))?;
        let answer = String::from_utf8_lossy(&answer.stdout);
        let stock = answer.trim().trim_start_matches("path:pkglibdir:");
        Ok(MpiOffload {
            mpi,
            component_path: format!("{stock}:."),
        })
    }
}

/// It is where `make build` or `make install` puts it.
fn component() -> Result<PathBuf, Error> {
    let program = std::env::current_exe().unwrap_or_default();
    let places = [".", "../lib/openmpi"].map(|to| program.with_file_name(to).join(COMPONENT));
    let found = places.into_iter().find(|place| place.is_file());
    found.ok_or(Error::NoComponent(program))
}

impl Runner for MpiOffload {
    fn round(&self, lab: &mut Lab, workload: &Workload, all: &mut [Series]) -> Result<(), Error> {
        let before = lab.completed();
        let is_switchml = lab.spec().protocol == Protocol::SwitchMl;
        // Each further algorithm has a communicator of its own, which would not be offloaded.
        for series in all.iter_mut().filter(|_| is_switchml) {
            series.algorithm = Some(0);
        }
        let log = self.mpi.run_round(lab, workload, all, |lab, mut command| {
            command
                .env("OMPI_MCA_mca_base_component_path", &self.component_path)
                .env("OMPI_MCA_coll_wiresum_single_host", "1");
            lab.run_beside_switch(command)
        })?;
        // Its barriers go to the switch whatever the sizes are.
        match lab.completed() > before {
            true => Ok(()),
            false => Err(Error::NotOffloaded(log.head())),
        }
    }

    fn describe(&self, machine: &mut Machine) {
        self.mpi.describe(machine);
    }

    fn system_under_test(&self, ours: &SystemUnderTest, _: &Series) -> SystemUnderTest {
        SystemUnderTest {
            system: Baseline::MpiWiresum.name(),
            replaces: Some(Baseline::Mpi.name()),
            ..ours.clone()
        }
    }
}
