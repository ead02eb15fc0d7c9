//! A [`Communicator`] between threads, and a way to train a job on it.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use wiresum_trainer::{Collective, Communicator, Error};
use zerocopy::{FromBytes, IntoBytes};

/// Turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Threaded {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
    started: u64,
    finished: u64,
    /// The most sums that were in flight at once.
    pub most_in_flight: u64,
    /// Makes this rank sleep now and then.
    pub jitter: Option<fastrand::Rng>,
}

impl Threaded {
    /// Sends the bytes to all ranks, and returns the call's number.
    fn send(&mut self, bytes: &[u8]) -> Result<u64, Error> {
        if self
            .jitter
            .as_mut()
            .is_some_and(|random| random.u8(..) < 16)
        {
            std::thread::sleep(Duration::from_micros(100));
        }
        for rank in &self.to {
            rank.send(bytes.to_vec())
                .map_err(|error| Error::Communicator(error.into()))?;
        }
        self.started += 1;
        self.most_in_flight = self.most_in_flight.max(self.started - self.finished);
        Ok(self.started)
    }

    /// What each rank sent in that call.
    fn receive(&mut self, ticket: u64, length: usize) -> Result<Vec<Vec<u8>>, Error> {
        self.finished += 1;
        assert_eq!(ticket, self.finished, "calls are awaited in order");
        let receive = |rank: &Receiver<Vec<u8>>| {
            let bytes = rank
                .recv_timeout(TIMEOUT)
                .map_err(|error| Error::Communicator(error.into()))?;
            assert_eq!(bytes.len(), length, "ranks send equal lengths");
            Ok(bytes)
        };
        self.from.iter().map(receive).collect()
    }

    fn exchange(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let ticket = self.send(bytes)?;
        self.receive(ticket, bytes.len())
    }
}

/// In rank order.
fn add_up<T: Copy + FromBytes + IntoBytes>(ranks: &[Vec<u8>], sums: &mut [T], add: fn(T, T) -> T) {
    sums.as_mut_bytes().copy_from_slice(&ranks[0]);
    for terms in &ranks[1..] {
        for (sum, term) in sums.iter_mut().zip(terms.chunks(size_of::<T>())) {
            *sum = add(*sum, T::read_from_bytes(term).unwrap());
        }
    }
}

fn add_words(sum: i32, word: i32) -> i32 {
    sum.checked_add(word).expect("no sum wraps")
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
        self.send(words.as_bytes())
    }

    fn wait_sum(&mut self, ticket: u64, sum: &mut [i32]) -> Result<(), Error> {
        add_up(&self.receive(ticket, size_of_val(sum))?, sum, add_words);
        Ok(())
    }

    fn run(&mut self, collective: Collective<'_>) -> Result<(), Error> {
        match collective {
            Collective::Sum(values) => {
                add_up(&self.exchange(values.as_bytes())?, values, |a, b| a + b)
            }
            Collective::Reduce(words) => {
                let ranks = self.exchange(words.as_bytes())?;
                if self.rank == 0 {
                    add_up(&ranks, words, add_words);
                }
            }
            Collective::Broadcast(bytes, root) => {
                let ranks = self.exchange(bytes)?;
                bytes.copy_from_slice(&ranks[root]);
            }
            Collective::AllGather(mine, all) => all.copy_from_slice(&self.exchange(mine)?.concat()),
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
