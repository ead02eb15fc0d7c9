//! Whether an engine, a transport or a tool can run.

use std::fmt::Display;

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Readiness {
    pub(super) ready: bool,
    /// Why it cannot run, each with the fix.
    pub(super) problems: Vec<String>,
    /// What would make it run better, or might yet stop it.
    pub(super) advice: Vec<String>,
}

impl Readiness {
    pub fn of(outcome: Result<(), impl Display>) -> Readiness {
        let mut readiness = Readiness::ready();
        readiness.require(outcome);
        readiness
    }

    pub(super) fn ready() -> Readiness {
        Readiness {
            ready: true,
            problems: Vec::new(),
            advice: Vec::new(),
        }
    }

    pub(super) fn require(&mut self, outcome: Result<(), impl Display>) {
        if let Err(problem) = outcome {
            self.add_problem(problem);
        }
    }

    pub(super) fn add_problem(&mut self, problem: impl Display) {
        self.ready = false;
        let problem = problem.to_string();
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn advise(&mut self, advice: impl Display) {
        self.advice.push(advice.to_string());
    }
}
