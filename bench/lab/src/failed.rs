//! The report of a run in which ranks failed.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// The exit status for wrong arguments or unreadable input.
const USAGE: i32 = 2;

/// Which ranks failed, and how.
#[derive(Debug)]
pub struct FailedRanks {
    pub(crate) failed: Vec<(usize, ExitStatus)>,
    pub(crate) stopped: usize,
    pub(crate) workers: usize,
}

impl FailedRanks {
    /// The ranks that failed by themselves, earliest first.
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.failed.iter().map(|&(rank, _)| rank)
    }

    /// One rank's bad input makes the others fail too, and any of them may exit first.
    pub(crate) fn is_usage(&self) -> bool {
        self.failed
            .iter()
            .any(|(_, status)| status.code() == Some(USAGE))
    }

    fn by_status(&self) -> Vec<(ExitStatus, Vec<usize>)> {
        let mut groups: Vec<(ExitStatus, Vec<usize>)> = Vec::new();
        for &(rank, status) in &self.failed {
            match groups.iter_mut().find(|(known, _)| *known == status) {
                Some((_, ranks)) => ranks.push(rank),
                None => groups.push((status, vec![rank])),
            }
        }
        groups
    }
}

impl fmt::Display for FailedRanks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut clauses = Vec::new();
        for (status, mut ranks) in self.by_status() {
            ranks.sort_unstable();
            let (noun, was) = if ranks.len() == 1 {
                ("rank", "was")
            } else {
                ("ranks", "were")
            };
            let how = match (status.code(), status.signal()) {
                (Some(code), _) => format!("exited with status {code}"),
                (None, Some(signal)) => format!("{was} killed by {}", signal_name(signal)),
                (None, None) => status.to_string(),
            };
            clauses.push(format!(
                "{noun} {} of {} {how}",
                spans(&ranks),
                self.workers
            ));
        }
        if self.stopped > 0 {
            clauses.push(format!("the lab stopped {} still running", self.stopped));
        }
        f.write_str(&clauses.join("; "))
    }
}

fn signal_name(signal: i32) -> String {
    let name = signal_hook::low_level::signal_name(signal);
    name.map_or_else(|| format!("signal {signal}"), String::from)
}

/// Writes sorted numbers as `0-2, 5`.
fn spans(numbers: &[usize]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_failed_alike_are_named_together_after_the_first_failure() {
        let (killed, one) = (ExitStatus::from_raw(9), ExitStatus::from_raw(1 << 8));
        let failure = FailedRanks {
            failed: vec![(3, killed), (5, one), (1, one), (0, one), (2, one)],
            stopped: 2,
            workers: 7,
        };
        assert_eq!(
            failure.to_string(),
            "rank 3 of 7 was killed by SIGKILL; ranks 0-2, 5 of 7 exited with status 1; \
             the lab stopped 2 still running"
        );
    }
}
