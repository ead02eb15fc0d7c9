//! A job's channels: their results, their threads, and the queues that they reach.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use wiresum_collective::{Collective, Group, Op, Operands, Transport};
use wiresum_conformance::guest::{Nics, eventually, queue_packets};
use wiresum_conformance::{PACKET_WORDS, Testbed, assert_calls, assert_error, check_sum, shell};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::encoding::Type;
use wiresum_soak::checked::exact_calls;

/// Calls that wait work in the caller's buffer, and must give what calls on copies give.
fn check_lent_calls(group: &mut Group, part: usize) {
    let (rank, ranks) = (group.rank(), group.world_size());
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    let input = Vec::from_iter((0..part * ranks).map(|_| rng.f32() - 0.5));
    let on_copies = [
        (group.start_allreduce(&input, Op::Sum), input.len()),
        (group.start_block_sum(&input), input.len()),
        (group.start_broadcast(&input, 1), input.len()),
        (group.start_allgather(&input[..part]), input.len()),
        (group.start_reduce_scatter(&input, Op::Sum), part),
        (
            group.start_reduce(&input, Op::Sum, 0),
            if rank == 0 { input.len() } else { 0 },
        ),
    ];
    let mut lent = [(); 6].map(|()| input.clone());
    group.allreduce(&mut lent[0], Op::Sum).unwrap();
    group.block_sum(&mut lent[1]).unwrap();
    group.broadcast(&mut lent[2], 1).unwrap();
    group.allgather(&input[..part], &mut lent[3]).unwrap();
    group
        .reduce_scatter(&input, &mut lent[4][..part], Op::Sum)
        .unwrap();
    group.reduce(&mut lent[5], Op::Sum, 0).unwrap();
    for (number, ((call, len), lent)) in on_copies.into_iter().zip(lent).enumerate() {
        let mut expected = input.clone();
        group.wait(call.unwrap(), &mut expected[..len]).unwrap();
        assert!(lent == expected, "call {number}");
    }
}

fn check_striped_calls(testbed: &Testbed, part: usize) {
    let channels = testbed.run(|group| {
        let ranks = group.world_size();
        assert_calls(
            group,
            exact_calls(Op::Sum, Type::F32, 1, part * ranks + 1, ranks),
            0,
        );
        check_lent_calls(group, part);
        check_sum(group, 1, 0).unwrap();
        group.params().channels
    });
    assert!(channels.iter().all(|&it| Some(it) == testbed.channels));
}

#[test]
fn striped_calls_are_right_on_every_engine_and_transport_and_through_stacks() {
    let mut layout = Layout::new(4);
    (layout.queues, layout.loss) = (2, "0.002".parse().unwrap());
    for mut testbed in Testbed::each_on(&layout).chain(Testbed::each_stack(&layout)) {
        testbed.channels = Some(3);
        check_striped_calls(&testbed, 25_001);
    }
}

#[test]
fn several_threads_give_the_same_results_with_loss_too() {
    for (channels, threads, loss) in [(2, 2, 0.0), (16, 3, 0.0), (3, 16, 0.01)] {
        let mut testbed = Testbed::loopback(2, loss);
        (testbed.channels, testbed.threads) = (Some(channels), threads);
        check_striped_calls(&testbed, 400_001);
    }
}

#[test]
fn a_call_that_is_given_up_or_left_by_a_panic_fails_the_others_and_frees_its_buffer() {
    for panics in [false, true] {
        let testbed = Testbed::loopback(2, 0.0);
        let gave_up = std::sync::Barrier::new(2);
        testbed.run(|group| {
            if group.rank() == 1 {
                gave_up.wait();
                return assert_error(check_sum(group, 1 << 20, 0), &["rank 0", "left"]);
            }
            let (mut data, mut give_up) = (vec![1_u32; 1 << 20], |_| {
                assert!(!panics, "on purpose");
                false
            });
            let sum = Collective::AllReduce(Op::Sum);
            let call = || group.call(sum, Operands::InPlace(&mut data), Some(&mut give_up));
            let outcome = catch_unwind(AssertUnwindSafe(call));
            gave_up.wait();
            assert_eq!(
                outcome.ok().map(|it| it.is_err()),
                (!panics).then_some(true)
            );
            assert!(group.barrier().is_err());
        });
    }
}

#[test]
fn a_job_has_a_channel_for_each_of_the_switchs_cores_or_as_few_as_a_rank_names() {
    let testbed = Testbed::loopback(2, 0.0);
    let cpus = wiresum_dataplane::allowed_cpus().unwrap().len().min(16) as u8;
    for (named, expected) in [
        ([None, None], cpus),
        ([None, Some(5)], 5),
        ([Some(7), Some(3)], 3),
    ] {
        let channels = testbed.on_workers(|rank| {
            let mut config = testbed.config(&format!("{named:?}"), rank, 2);
            config.channels = named[rank];
            testbed.join(&config).unwrap().params().channels
        });
        assert_eq!(channels, [expected; 2]);
    }
}

/// Calls too short to stripe use only the first channel, so they show its queue. A call that is
/// striped evenly then leaves the other channel the other queue.
fn assert_a_queue_for_each_channel(nics: &Nics, engine: Engine) {
    const SHORT: u64 = 50;
    const STRIPE: u64 = 64;
    let switch = nics.start(&nics.config(engine));
    let count = || match engine {
        Engine::Dpdk => {
            // Heartbeats change each reading, and the second from now began after this moment.
            for _ in 0..2 {
                let old = switch.port().queue_frames;
                eventually("the counts are read again", || {
                    switch.port().queue_frames != old
                });
            }
            switch.port().queue_frames
        }
        _ => queue_packets(nics.switch()),
    };
    let ranks = nics.workers().len() as u64;
    for transport in [Transport::Udp, Transport::AfXdp] {
        nics.run(switch.local_addr(), transport, |group| {
            assert_eq!(group.params().channels, 2);
            // A rank may wait a second in all for echoes, and only then has its ports.
            let (start, mut has_ports) = (Instant::now(), [0_i32]);
            while has_ports == [0] {
                check_sum(group, 2 * STRIPE as usize * PACKET_WORDS, 0).unwrap();
                has_ports = [(start.elapsed().as_secs() >= 3).into()];
                group.allreduce(&mut has_ports, Op::Min).unwrap();
            }
            let count_while_all_wait = |group: &mut Group| {
                group.barrier().unwrap();
                let counts = (group.rank() == 0).then(count);
                group.barrier().unwrap();
                counts
            };
            let mut frames_of = |calls, packets: u64| {
                let before = count_while_all_wait(group);
                for _ in 0..calls {
                    check_sum(group, packets as usize * PACKET_WORDS, 0).unwrap();
                }
                let both = count_while_all_wait(group).zip(before);
                both.map(|(after, before)| {
                    Vec::from_iter(after.iter().zip(before).map(|(a, b)| a - b))
                })
            };
            let (first, both) = (frames_of(20, SHORT), frames_of(10, 2 * STRIPE));
            if let Some((mut first, both)) = first.zip(both) {
                println!("{engine}, {transport}: one channel {first:?}, both {both:?}");
                first.sort_unstable();
                // Heartbeats come too. One rank on the wrong queue would bring 20 calls' worth.
                assert!(
                    first[0] < 12 * SHORT && first[1] >= 19 * SHORT * ranks,
                    "{first:?}"
                );
                assert!(both.iter().all(|&it| it >= 9 * STRIPE * ranks), "{both:?}");
            }
        });
    }
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn each_channels_packets_from_all_ranks_reach_one_queue_in_the_guest() {
    let nics = Nics::take(4);
    shell(nics.switch(), "ethtool -N eth0 rx-flow-hash udp4 sdfn");
    for engine in [Engine::Xdp, Engine::AfXdp, Engine::Dpdk] {
        assert_a_queue_for_each_channel(&nics, engine);
    }
}
