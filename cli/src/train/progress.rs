//! The objective while training runs: a bar on a terminal, and now and then a line elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use wiresum_trainer::Epoch;

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) enum Progress {
    Silent,
    Bar(ProgressBar),
    Lines { last: Instant },
}

impl Progress {
    /// `cap` is the user's limit on epochs. Without one the end is not known, and a spinner turns.
    pub(super) fn new(cap: Option<usize>) -> Progress {
        let (bar, template) = match cap {
            Some(cap) => (
                ProgressBar::new(cap as u64),
                "[{bar:24}] epoch {pos} of at most {len}  {elapsed}  {wide_msg}",
            ),
            None => (
                ProgressBar::new_spinner(),
                "{spinner} epoch {pos}  {elapsed}  {wide_msg}",
            ),
        };
        match ProgressStyle::with_template(template) {
            _ if !tracing::enabled!(Level::INFO) => Progress::Silent,
            Ok(style) if !bar.is_hidden() => {
                let bar = bar.with_style(style.progress_chars("=> "));
                let bar = bar.with_finish(ProgressFinish::AndClear);
                bar.enable_steady_tick(Duration::from_millis(250));
                Progress::Bar(bar)
            }
            _ => Progress::Lines {
                last: Instant::now(),
            },
        }
    }

    pub(super) fn show(&mut self, epoch: &Epoch) {
        match self {
            Progress::Bar(bar) => {
                bar.set_position(epoch.epoch as u64);
                bar.set_message(format!("objective {}", figure(epoch.objective)));
            }
            Progress::Lines { last } if last.elapsed() >= LINE_INTERVAL => {
                *last = Instant::now();
                tracing::info!(
                    "epoch {}: objective {}",
                    epoch.epoch,
                    figure(epoch.objective)
                );
            }
            Progress::Lines { .. } | Progress::Silent => {}
        }
    }
}

/// About seven digits, whatever the size.
pub(super) fn figure(value: f64) -> String {
    match value.abs() {
        1e-3..1.0 => format!("{value:.7}"),
        1.0..1e6 => format!("{value:.*}", 6 - value.abs().log10() as usize),
        _ => format!("{value:.6e}"),
    }
}
