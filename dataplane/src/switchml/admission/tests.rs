use super::*;

const TIMEOUT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);

/// A call is its index in `outcomes`.
#[derive(Default)]
struct Harness {
    admission: Admission<usize>,
    now: Time,
    killed: Vec<usize>,
    /// The calls of the job that each has joined.
    outcomes: Vec<Option<Result<Vec<usize>, String>>>,
}

impl Harness {
    fn arrive(&mut self, claim: Claim) -> usize {
        let call = self.outcomes.len();
        self.outcomes.push(None);
        self.admission.arrive(self.now, claim, TIMEOUT, call);
        call
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += TICK;
            (self.admission).expire(self.now, |call| self.killed.contains(call));
            let job = self.admission.admit(self.now).unwrap_or_default();
            for (rank, (claim, call)) in job.iter().enumerate() {
                let fits =
                    (usize::from(claim.rank.0), usize::from(claim.ranks)) == (rank, job.len());
                assert!(fits && claim.has_port && claim.job == job[0].0.job);
                assert!(job[..rank].iter().all(|it| it.0.address != claim.address));
                assert!(!self.killed.contains(call));
                self.outcomes[*call] = Some(Ok(job.iter().map(|it| it.1).collect()));
            }
            for (call, cause) in self.admission.refused() {
                self.outcomes[call] = Some(Err(cause.to_string()));
            }
        }
    }

    fn assert_refused(&self, calls: &[usize], cause: &str) {
        for outcome in calls.iter().map(|&call| &self.outcomes[call]) {
            let has_cause = matches!(outcome, Some(Err(text)) if text.contains(cause));
            assert!(has_cause, "{cause}: {outcome:?}");
        }
    }
}

fn claim(rank: u16, ranks: u16) -> Claim {
    Claim {
        job: 7,
        rank: Rank(rank),
        ranks,
        address: Ipv4Addr::new(192, 0, 2, rank as u8),
        has_port: true,
    }
}

fn changed(mut claim: Claim, change: impl FnOnce(&mut Claim)) -> Claim {
    change(&mut claim);
    claim
}

#[test]
fn a_launch_at_odds_with_itself_is_refused_on_every_rank_with_both_values() {
    let last = claim(2, 3);
    for (odd, cause) in [
        (claim(1, 3), "two processes claim rank 1, at 192.0.2.1 and"),
        (claim(0, 3), "two processes claim rank 0"),
        (claim(2, 4), "rank 1 has a world size of 3, and rank 2 of 4"),
        (changed(last, |it| it.job = 8), "name different jobs"),
        (changed(last, |it| it.has_port = false), "rank 2 could not"),
        (
            changed(last, |it| it.address = claim(0, 3).address),
            "ranks 0 and 2 both have the address 192.0.2.0",
        ),
    ] {
        let mut harness = Harness::default();
        let calls = [claim(0, 3), claim(1, 3), odd].map(|it| harness.arrive(it));
        harness.wait(QUIET);
        harness.assert_refused(&calls, cause);
    }
}

#[test]
fn of_two_that_claim_a_rank_of_a_whole_job_the_later_runs() {
    let mut harness = Harness::default();
    let twin = changed(claim(1, 2), |it| it.address = Ipv4Addr::LOCALHOST);
    let [zero, first] = [0, 1].map(|rank| harness.arrive(claim(rank, 2)));
    harness.wait(SETTLE - TICK);
    let second = harness.arrive(twin);
    harness.wait(QUIET);
    harness.assert_refused(&[first], "rank 1, at 192.0.2.1 and at 127.0.0.1");
    assert_eq!(harness.outcomes[zero], Some(Ok(vec![zero, second])));
}

#[test]
fn a_rank_without_a_port_waits_to_tell_the_others_unless_they_run_without_it() {
    let mut harness = Harness::default();
    let portless = changed(claim(1, 2), |it| it.has_port = false);
    let early = harness.arrive(portless);
    harness.wait(4 * QUIET);
    let late = harness.arrive(claim(0, 2));
    harness.wait(QUIET);
    harness.assert_refused(&[early, late], "rank 1 could not open its port");

    let _job = [0, 1].map(|rank| harness.arrive(claim(rank, 2)));
    harness.wait(SETTLE);
    let twin = harness.arrive(portless);
    harness.wait(QUIET);
    harness.assert_refused(&[twin], "rank 1 could not open its port");
}

#[test]
fn a_rank_that_hangs_up_is_named_at_once_and_one_that_never_comes_at_the_timeout() {
    let mut harness = Harness::default();
    let [zero, one] = [0, 1].map(|rank| harness.arrive(claim(rank, 3)));
    harness.killed.push(one);
    harness.wait(TICK);
    harness.assert_refused(&[zero], "rank 1 left");

    let early = harness.arrive(claim(0, 3));
    harness.wait(2 * QUIET);
    let late = harness.arrive(claim(1, 3));
    harness.wait(TIMEOUT);
    harness.assert_refused(&[early, late], "rank 2 of 3 did not join within 5 s");
}

#[test]
fn an_address_is_vacated_only_by_an_earlier_wave_and_for_all_its_ranks() {
    let mut harness = Harness::default();
    let calls = [0, 1].map(|rank| harness.arrive(claim(rank, 3)));
    let vacate = |it: &mut Harness, rank| it.admission.vacate(it.now, claim(rank, 3).address);
    assert!(!vacate(&mut harness, 0));
    harness.wait(QUIET);
    assert_eq!(
        [2, 0, 1].map(|it| vacate(&mut harness, it)),
        [false, true, true]
    );
    harness.wait(EXIT_TIME);
    harness.assert_refused(&calls, "gives way");
    assert!(!vacate(&mut harness, 0));
}

#[test]
fn a_right_launch_runs_after_any_other_whether_that_has_ended_or_still_waits() {
    let mut with_survivors = 0;
    for seed in 0..2000 {
        let (mut random, mut harness) = (fastrand::Rng::with_seed(seed), Harness::default());
        for _ in 0..random.usize(1..6) {
            let ranks = if random.u8(..8) == 0 { 5 } else { 4 };
            let call = harness.arrive(changed(claim(random.u16(..ranks), ranks), |it| {
                it.job += u64::from(random.u8(..8) == 0);
                it.has_port = random.u8(..8) != 0;
            }));
            harness.wait(TICK * random.u32(..80));
            if random.u8(..8) == 0 {
                harness.killed.push(random.usize(..=call));
            }
        }
        match random.u8(..3) {
            0 => harness.wait(QUIET),
            1 => harness.killed.extend(0..harness.outcomes.len()),
            _ => {
                while harness.outcomes.contains(&None) {
                    harness.wait(TICK);
                }
            }
        }
        harness.wait(TICK);
        with_survivors += u32::from(harness.outcomes.contains(&None));

        let mut ranks = [0, 1, 2, 3];
        random.shuffle(&mut ranks);
        let mut calls = vec![0; 4];
        for rank in ranks {
            calls[usize::from(rank)] = harness.arrive(claim(rank, 4));
            harness.wait(TICK * random.u32(..45));
        }
        harness.wait(QUIET);
        assert_eq!(harness.outcomes[calls[0]], Some(Ok(calls)), "seed {seed}");
        assert!(!harness.outcomes.contains(&None), "seed {seed}");
    }
    assert!(with_survivors > 100);
}
