//! Calls that are striped over channels, on copied and lent memory. The simulator checks every
//! result itself.

mod common;

use common::{PACKET, SUM, assert_finished, every_call, failure, simulate, start, sums};
use wiresum_protocol::MAX_CHANNELS;
use wiresum_protocol::client::Failure;
use wiresum_protocol::encoding::{Call, Collective, Op, Type};
use wiresum_sim::{InputKind, Memory, Paths, Run, Scenario, Step};

const RANKS: u16 = 3;
/// With it a call is striped from 4,608 bytes on. It divides no stripe and no chunk.
const PAYLOAD: u16 = 72;

/// The digests of the ranks' results. Behind a leaf, floats travel as lanes in chunks of 16 KiB.
fn digests(program: &[Step], channels: u8, memory: Memory, has_leaf: bool) -> Vec<u64> {
    let run = Run::new("job", RANKS, program).with(|process| {
        (process.offer.channels, process.offer.window) = (channels, 64);
        (process.offer.payload, process.memory) = (PAYLOAD, memory);
    });
    let mut scenario = Scenario::new(1, vec![run]);
    if has_leaf {
        scenario.runs[0].processes[1].switch = scenario.add_leaf(0);
    }
    (scenario.switches[0].cores, scenario.network.loss) = (2, 0.002);
    let outcomes = simulate(&scenario).runs.remove(0);
    assert_finished(&outcomes, program.len());
    let rank = &outcomes[0];
    assert_eq!(
        (rank.joined.unwrap().1.channels, rank.paths > 0),
        (channels, channels > 1)
    );
    outcomes.iter().map(|rank| rank.digest).collect()
}

fn assert_same_bits(program: &[Step], channels: [u8; 3]) {
    let expected = digests(program, 1, Memory::Copied, false);
    let memories = [Memory::Copied, Memory::InPlace, Memory::Separate];
    for has_leaf in [false, true] {
        for (channels, memory) in channels
            .into_iter()
            .zip(memories)
            .chain([(1, Memory::Mixed)])
        {
            let found = digests(program, channels, memory, has_leaf);
            assert_eq!(
                found, expected,
                "{channels} channels, {memory:?}, leaf: {has_leaf}"
            );
        }
    }
}

/// Those of `every_call` that `keep` takes, with about this many bytes in each vector.
fn calls_of(bytes: usize, values: InputKind, keep: impl Fn(Call) -> bool) -> Vec<Step> {
    let resize = |step| match step {
        Step::Start(call, values) if keep(call) => {
            let len = (bytes / call.element.width()).next_multiple_of(RANKS.into());
            Some(Step::Start(Call { len, ..call }, values))
        }
        _ => None,
    };
    every_call(RANKS, 0, values)
        .into_iter()
        .filter_map(resize)
        .collect()
}

#[test]
fn every_call_gives_the_same_bits_on_any_channels_and_memory() {
    assert_same_bits(&calls_of(4700, InputKind::Extreme, |_| true), [2, 2, 2]);
}

#[test]
fn stripes_longer_than_a_chunk_of_lanes_give_the_same_bits() {
    let is_sum_or_copy = |call: Call| call.collective.op().is_none_or(|op| op == Op::Sum);
    let program = calls_of(35_000, InputKind::Ordinary, |call| {
        is_sum_or_copy(call) && (call.element.is_float() || call.element == Type::U8)
    });
    assert_same_bits(&program, [MAX_CHANNELS, 2, 2]);
}

#[test]
fn lengths_at_the_borders_of_stripes_and_chunks_give_the_same_bits() {
    let borders = [4608, 6144, 6912, 8192, 16_384, 32_768];
    let lens = borders
        .into_iter()
        .flat_map(|bytes| [bytes / 4 - 1, bytes / 4, bytes / 4 + 1]);
    let calls = |len| {
        [
            start(SUM, Type::F32, len, InputKind::Ordinary),
            start(Collective::BlockSum, Type::F32, len, InputKind::Ordinary),
            start(Collective::BlockSum, Type::F32, len, InputKind::Extreme),
            start(Collective::AllGather, Type::U8, len, InputKind::Ordinary),
        ]
    };
    assert_same_bits(&Vec::from_iter(lens.flat_map(calls)), [3, 4, 2]);
}

#[test]
fn ranks_that_differ_in_a_call_get_a_mismatch_whichever_of_them_stripe_it() {
    // In packets: one stripe, two and four.
    let lens = [1, 64, 128].map(|packets| packets * PACKET);
    let pairs = lens
        .into_iter()
        .flat_map(|a| lens.map(|b| (a, b + usize::from(a == b))));
    for ((ours, theirs), memory) in
        pairs.flat_map(|it| [(it, Memory::Copied), (it, Memory::InPlace)])
    {
        // All are in flight together, so that the other channels pair stripes of different calls.
        let program = |len| [lens[2], len, lens[2]].map(|len| sums(1, len)[0]).to_vec();
        let mut run = Run::new("job", RANKS, &program(theirs))
            .with(|process| (process.offer.channels, process.memory) = (4, memory));
        run.processes[1].program = program(ours);
        for outcome in common::simulate_run(run) {
            let is_second = matches!(failure(&outcome), Failure::Mismatch { number: 2, .. });
            assert!(
                is_second && outcome.results == 1,
                "{ours} and {theirs}: {outcome:?}"
            );
        }
    }
}

#[test]
fn channels_that_share_a_receive_queue_do_not_overflow_it() {
    let run = Run::new("job", 2, &sums(2, 2048 * PACKET)).with(|process| {
        (process.offer.channels, process.offer.window) = (8, 128);
        process.paths = Paths::SharedQueue;
    });
    for outcome in common::simulate_run(run) {
        assert_eq!((outcome.results, outcome.stats.retransmits), (2, 0));
    }
}
