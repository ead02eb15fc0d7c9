//! A [`Communicator`] between threads, and a way to train a job on it.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use wiresum_trainer::{Communicator, Error};

/// Turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Threaded {
    rank: usize,
    to: Vec<Sender<Vec<i32>>>,
    from: Vec<Receiver<Vec<i32>>>,
    started: u64,
    finished: u64,
    /// The most sums that were in flight at once.
    pub most_in_flight: u64,
    /// Makes this rank sleep now and then.
    pub jitter: Option<fastrand::Rng>,
}

impl Communicator for Threaded {
    type Ticket = u64;

    fn rank(&self) -> usize {
        self.rank
    }

    fn world_size(&self) -> usize {
        self.to.len()
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<u64, Error> {
        if self
            .jitter
            .as_mut()
            .is_some_and(|random| random.u8(..) < 16)
        {
            std::thread::sleep(Duration::from_micros(100));
        }
        for rank in &self.to {
            rank.send(words.to_vec())
                .map_err(|error| Error::Communicator(error.into()))?;
        }
        self.started += 1;
        self.most_in_flight = self.most_in_flight.max(self.started - self.finished);
        Ok(self.started)
    }

    fn wait_sum(&mut self, ticket: u64, sum: &mut [i32]) -> Result<(), Error> {
        self.finished += 1;
        assert_eq!(ticket, self.finished, "sums are awaited in order");
        sum.fill(0);
        for rank in &self.from {
            let words = rank
                .recv_timeout(TIMEOUT)
                .map_err(|error| Error::Communicator(error.into()))?;
            assert_eq!(words.len(), sum.len(), "ranks send equal lengths");
            for (sum, word) in sum.iter_mut().zip(words) {
                *sum = sum.checked_add(word).expect("no sum wraps");
            }
        }
        Ok(())
    }
}

/// Runs `work` on one thread for each rank, and returns the results in rank order.
pub fn on_ranks<T: Send>(ranks: usize, work: impl Fn(&mut Threaded) -> T + Sync) -> Vec<T> {
    let mut ends: Vec<_> = (0..ranks)
        .map(|rank| Threaded {
            rank,
            to: Vec::new(),
            from: Vec::new(),
            started: 0,
            finished: 0,
            most_in_flight: 0,
            jitter: None,
        })
        .collect();
    for sender in 0..ranks {
        for receiver in 0..ranks {
            let (to, from) = channel();
            ends[sender].to.push(to);
            ends[receiver].from.push(from);
        }
    }
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = ends
            .into_iter()
            .map(|mut end| scope.spawn(move || work(&mut end)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no rank panics"))
            .collect()
    })
}
