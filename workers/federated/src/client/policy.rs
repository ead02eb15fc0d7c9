//! What a client insists on, whatever the coordinator plans.

use crate::error::{ensure, ensure_usage};
use crate::{Credentials, Error, Privacy, SAFE_THRESHOLD, TrainingPlan};

/// An ε means little beside a large δ, so a budget is checked at no larger one than this.
const DELTA: f64 = 1e-5;

#[derive(Clone, Copy, Debug, Default)]
pub struct PrivacyPolicy {
    /// Its update is never sent without masks.
    pub secure: bool,
    /// No sum of fewer clients is revealed. `None` stands for [`SAFE_THRESHOLD`] in a secure run.
    pub threshold: Option<usize>,
    /// Differential privacy, with no more than this spent.
    pub epsilon: Option<f64>,
}

impl PrivacyPolicy {
    /// Without masks the switch sees each update, whatever the threshold, and with too little
    /// noise.
    fn needs_masks(&self) -> bool {
        self.secure || self.threshold > Some(1) || self.epsilon.is_some()
    }

    pub(super) fn check_credentials(&self, credentials: &Credentials) -> Result<(), Error> {
        ensure_usage!(
            !self.needs_masks() || credentials.roster.is_some(),
            "--secure, --threshold and --max-epsilon need --identity and --roster; `wiresum fed keygen` makes the keys"
        );
        ensure_usage!(
            self.epsilon.is_none_or(|epsilon| epsilon > 0.0),
            "--max-epsilon must be above 0"
        );
        Ok(())
    }

    pub(super) fn check(&self, plan: &TrainingPlan) -> Result<(), Error> {
        plan.check()?;
        ensure!(
            plan.secure || !self.needs_masks(),
            "the coordinator does not run with --secure, so nothing was sent"
        );
        let threshold = plan.threshold(0);
        match self.threshold {
            Some(least) => ensure!(
                threshold >= least,
                "the coordinator would reveal a sum of {threshold} clients, and --threshold asks for {least}"
            ),
            None => ensure!(
                threshold >= SAFE_THRESHOLD || !plan.secure,
                "the coordinator would reveal a sum of 2 clients, each of whom can work out the \
                 other's update, so nothing was sent; join with --threshold 2 to agree to that"
            ),
        }
        self.check_budget(plan, plan.planned_releases())
    }

    /// Whether it may take part in so many sums.
    pub(super) fn check_budget(&self, plan: &TrainingPlan, releases: u32) -> Result<(), Error> {
        let Some(most) = self.epsilon else {
            return Ok(());
        };
        let privacy = plan.privacy.ok_or_else(|| {
            Error::run("the coordinator runs without differential privacy, so nothing was sent")
        })?;
        let delta = privacy.delta.min(DELTA);
        let spent = Privacy { delta, ..privacy }.epsilon(releases);
        ensure!(
            spent <= most,
            "taking part in {releases} noisy sums would spend ε = {spent:.3}, and --max-epsilon is {most}"
        );
        Ok(())
    }
}
