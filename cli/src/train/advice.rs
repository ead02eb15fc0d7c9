//! What to tell the user after training.

use wiresum_collective::{Group, Op, Transport};
use wiresum_trainer::{NonConvergence, Outcome, Parallel, Settings, SolverKind};

use crate::failure::Failure;

/// One worker needs about this share of the time that several spend computing, since each of them
/// repeats the work on the rows' residuals, and its share of a row is slower to read.
const UNSHARED: f64 = 0.75;

/// Why a run has not converged, and what would help.
pub(super) fn on_shortfall(
    shortfall: NonConvergence,
    outcome: &Outcome,
    settings: &Settings,
    feature_name: impl Fn(usize) -> String,
) -> String {
    let cause = match (shortfall, settings.solver_in_effect()) {
        (NonConvergence::Separable, _) => {
            return "the classes are separable, wholly or in part, so there is no optimum: \
                    the weights could grow for ever; give an --l2 above 0"
                .into();
        }
        (NonConvergence::Coarse { column }, _) => format!(
            "the values of feature {} differ only after their 11th digit, from each other or from \
             another feature's, which the data and the model cannot hold; subtract what they share",
            feature_name(column)
        ),
        (NonConvergence::Outlier { column }, _) => format!(
            "feature {} has values over ten million times its usual ones, which no model can hold \
             together with them; replace those",
            feature_name(column)
        ),
        // More epochs do not mend a wrong step, nor the noise of plain SGD.
        _ if settings.step.is_some() => {
            "leave --step out to have it chosen, or give a larger --epochs".into()
        }
        (NonConvergence::Stalled { .. }, SolverKind::Saga) | (_, SolverKind::Sgd) => {
            "--solver auto gets closer".into()
        }
        (NonConvergence::Stalled { column }, _) => {
            let name = |column| format!(", above all for feature {}", feature_name(column));
            let place = column.map(name).unwrap_or_default();
            format!("rounding lets it prove no smaller gap{place}; give a larger --l2 or --tol")
        }
        (NonConvergence::Epochs, _) => "a larger --epochs or --l2 gets closer".into(),
    };
    let epochs = outcome.epochs;
    format!(
        "training has not converged after {epochs} epochs, so the model may not be the optimum; {cause}"
    )
}

/// What to tell the user, if fewer workers would probably have been as fast. Every rank calls it.
///
/// The point at which another worker pays moves with the data, the precision, the engine, the links
/// and the cores. So it is judged from the times of the run itself, and not from the data's size.
pub(super) fn on_scaling(
    group: &mut Group,
    outcome: &Outcome,
    parallel: Parallel,
) -> Result<Option<String>, Failure> {
    let mut seconds = [outcome.seconds - outcome.wait_seconds, outcome.wait_seconds];
    group.allreduce(&mut seconds, Op::Sum)?;
    let ([computing, waiting], workers) = (seconds, group.world_size());
    if outcome.epochs == 0 || workers_pay(workers, computing, waiting) {
        return Ok(None);
    }
    let mut remedies = vec!["fewer workers", "a larger --batch"];
    if parallel == Parallel::Data {
        remedies.push("--parallel model");
    }
    if group.engine() == "udp" {
        remedies.push("--engine xdp");
    }
    if group.transport() == Transport::Udp {
        remedies.push("--transport afxdp");
    }
    Ok(Some(format!(
        "the {workers} workers spent {:.0}% of their time on AllReduces, so one worker is probably \
         as fast: at batch {} there is too little work to share; try {}",
        100.0 * waiting / (computing + waiting),
        outcome.batch,
        remedies.join(", or ")
    )))
}

/// The times are summed over the workers.
fn workers_pay(workers: usize, computing: f64, waiting: f64) -> bool {
    workers == 1 || (computing + waiting) / workers as f64 <= UNSHARED * computing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_workers_may_wait_longer_and_still_pay() {
        assert!(workers_pay(1, 1.0, 0.0));
        assert!(workers_pay(2, 0.8, 0.2) && !workers_pay(2, 0.5, 0.5));
        assert!(workers_pay(8, 0.5, 0.5) && !workers_pay(8, 0.1, 0.9));
    }
}
