//! Every collective gives the right result on every engine and transport, with loss too.

use wiresum_collective::{Endpoint, Group, Op, Transport};
use wiresum_conformance::{PAYLOAD, Testbed, assert_calls, assert_error, check_sum};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::encoding::{Call, Collective, Type};
use wiresum_protocol::wire::{MAX_PAYLOAD, PAYLOAD_UNIT};
use wiresum_soak::checked::exact_calls;

/// Around the borders of the padding, of XDP's 64-byte steps, a standard packet and a jumbo one.
fn lengths(element: Type) -> impl Iterator<Item = usize> {
    let borders = [PAYLOAD_UNIT, 64, PAYLOAD, MAX_PAYLOAD].map(|bytes| bytes / element.width());
    borders.into_iter().flat_map(|len| [len - 1, len, len + 1])
}

fn check_every_reduction(group: &mut Group) {
    for (salt, &element) in (0..).zip(Type::ALL) {
        let calls = Op::ALL.into_iter().flat_map(|op| {
            lengths(element).map(move |len| Call {
                collective: Collective::AllReduce(op),
                element,
                len,
            })
        });
        let ranks = group.world_size();
        assert_calls(group, calls.filter(|call| call.check(ranks).is_ok()), salt);
    }
    group.barrier().unwrap();
}

/// On every type, with each rank as the root.
fn check_every_collective(group: &mut Group) {
    let ranks = group.world_size();
    let mut ops = [Op::Sum, Op::Max, Op::Product, Op::Min].into_iter().cycle();
    for (salt, &element) in (0..).zip(Type::ALL) {
        let packet = PAYLOAD / element.width();
        // Ranks' parts share a packet, end where one does, or lie across several.
        let lens = [
            0,
            ranks,
            packet + 1,
            ranks * packet,
            ranks * (2 * packet + 3),
        ];
        for (turn, len) in (salt..).zip(lens) {
            let calls = exact_calls(ops.next().unwrap(), element, turn % ranks, len, ranks);
            assert_calls(group, calls, salt as u64);
        }
    }
    group.barrier().unwrap();
}

fn check_through_loss(testbeds: impl Iterator<Item = Testbed>) {
    for testbed in testbeds {
        let stats = testbed.run(|group| {
            check_every_collective(group);
            check_sum(group, 300_000, 1).unwrap();
            group.stats()
        });
        assert!(stats.iter().all(|stats| stats.retransmits > 0));
    }
}

#[test]
fn every_type_and_operation_gives_the_plain_result() {
    for testbed in Testbed::each(3, 0.0) {
        testbed.run(|group| {
            assert_eq!(group.engine(), testbed.engine().to_string());
            assert!(group.combines_floats_in_switch());
            check_every_reduction(group);
            check_every_collective(group);
        });
    }
}

#[test]
fn results_are_the_same_with_five_percent_loss() {
    check_through_loss(Testbed::each(4, 0.05));
}

#[test]
fn stacked_switches_give_the_plain_result_of_every_type_and_operation() {
    for testbed in Testbed::each_stack(&Layout::new(4)) {
        testbed.run(|group| {
            assert!(!group.combines_floats_in_switch());
            check_every_reduction(group);
            check_every_collective(group);
        });
    }
}

#[test]
fn stacked_switches_give_the_same_results_with_loss_on_every_link() {
    let mut layout = Layout::new(4);
    layout.loss = "0.02".parse().unwrap();
    check_through_loss(Testbed::each_stack(&layout));
}

#[test]
fn special_floats_give_the_same_bits_on_every_rank() {
    let tiny = f32::from_bits(1);
    let inputs = [
        [f32::NAN, f32::INFINITY, tiny, -0.0, f32::MAX],
        [1.0, f32::NEG_INFINITY, tiny, -0.0, f32::MAX],
    ];
    let expected = [f32::NAN, f32::NAN, f32::from_bits(2), -0.0, f32::INFINITY];
    for testbed in Testbed::each(2, 0.0) {
        testbed.run(|group| {
            let (mut exact, mut block) = (inputs[group.rank()], inputs[group.rank()]);
            group.allreduce(&mut exact, Op::Sum).unwrap();
            group.block_sum(&mut block).unwrap();
            assert_eq!(
                [exact, block].map(|sum| sum.map(f32::to_bits)),
                [expected.map(f32::to_bits); 2]
            );
        });
    }
}

#[test]
fn a_block_sum_has_the_same_bits_on_every_path() {
    let value = |rank: usize, i: usize| {
        ((i * 31 + rank * 17) as f64).sin() * 10_f64.powi(i as i32 / 256 - 5)
    };
    let sums = Testbed::each(3, 0.02).flat_map(|testbed| {
        testbed.run(|group| {
            let mut data: Vec<f64> = (0..3000).map(|i| value(group.rank(), i)).collect();
            group.block_sum(&mut data).unwrap();
            data
        })
    });
    let sums: Vec<_> = sums.collect();
    assert!(sums.iter().all(|sum| *sum == sums[0]));
    for (i, sum) in sums[0].iter().enumerate() {
        let exact: f64 = (0..3).map(|rank| value(rank, i)).sum();
        assert!((sum - exact).abs() <= 10_f64.powi(i as i32 / 256 - 5) * 9.0 / 2e9);
    }
}

#[test]
fn started_calls_can_be_awaited_in_any_order() {
    for testbed in Testbed::each(3, 0.02) {
        testbed.run(|group| {
            let start = |call: usize| {
                group
                    .start_allreduce(&vec![call as i32; call * 3], Op::Sum)
                    .unwrap()
            };
            let mut calls: Vec<_> = (0..300).map(start).enumerate().collect();
            let barrier = group.start_barrier().unwrap();
            fastrand::Rng::with_seed(group.rank() as u64).shuffle(&mut calls);
            for (call, pending) in calls {
                let mut sum = vec![0; call * 3];
                group.wait(pending, &mut sum).unwrap();
                assert_eq!(sum, vec![3 * call as i32; call * 3]);
            }
            while !group.is_ready(&barrier) {
                group.progress();
                std::thread::yield_now();
            }
            group.wait(barrier, &mut []).unwrap();
        });
    }
}

#[test]
fn a_group_of_one_goes_through_the_switch() {
    for mut testbed in Testbed::each(1, 0.0) {
        testbed.run(|group| [0, 1, 8].map(|len| check_sum(group, len, 0).unwrap()));
        assert_eq!(testbed.stop_switch().completed(), 3);
    }
}

#[test]
fn sixty_four_ranks_sum_rightly() {
    let work = |group: &mut Group| {
        (0..20).for_each(|salt| check_sum(group, 8, salt).unwrap());
        check_sum(group, 20_000, 0).unwrap();
        for element in [Type::U64, Type::F32, Type::BF16] {
            assert_calls(group, exact_calls(Op::Sum, element, 63, 1000, 64), 0);
        }
    };
    Testbed::loopback(64, 0.0).run(work);
    if wiresum_testkit::privileged() {
        for single_nic in [false, true] {
            let mut layout = Layout::new(64);
            layout.single_nic = single_nic;
            Testbed::on_veth(&layout, Engine::Xdp, Transport::Udp).run(work);
        }
    }
}

#[test]
fn one_endpoint_serves_several_groups() {
    for testbed in Testbed::each(2, 0.02) {
        testbed.on_workers(|rank| {
            let endpoint = Endpoint::open(&testbed.config("unused", 0, 1)).unwrap();
            let mut groups = [
                endpoint.join("a", rank, 2).unwrap(),
                endpoint.join("b", 1 - rank, 2).unwrap(),
            ];
            let pending = groups
                .each_mut()
                .map(|group| group.start_allgather(&[rank as u8; 5000]).unwrap());
            // The ranks wait in opposite orders, so each must move the other group's packets.
            let mut calls: Vec<_> = groups
                .iter_mut()
                .zip(pending)
                .zip([[0, 1], [1, 0]])
                .collect();
            calls.rotate_left(rank);
            for ((group, pending), order) in calls {
                let mut all = vec![9; 10_000];
                group.wait(pending, &mut all).unwrap();
                assert_eq!(all, order.map(|byte| [byte; 5000]).concat());
            }
            std::thread::scope(|scope| {
                for group in &mut groups {
                    scope.spawn(|| (0..100).for_each(|salt| check_sum(group, 500, salt).unwrap()));
                }
            });
        });
    }
}

#[test]
fn a_wrong_argument_is_an_error_that_leaves_the_group_usable() {
    let testbed = Testbed::loopback(2, 0.0);
    testbed.run(|group| {
        assert_error(
            group.allreduce(&mut [1.0_f32], Op::BitAnd),
            &["BitAnd", "f32"],
        );
        assert_error(group.block_sum(&mut [1_i32]), &["f32 and f64", "i32"]);
        assert_error(
            group.broadcast(&mut [1_u8], 2),
            &["rank 2", "world size is 2"],
        );
        assert_error(
            group.allgather(&[1_u8], &mut [0; 3]),
            &["2 elements", "has 3"],
        );
        let mut other = Group::join(&testbed.config("other", group.rank(), 2)).unwrap();
        assert_error(
            group.wait(other.start_barrier().unwrap(), &mut []),
            &["another group"],
        );
        check_sum(group, 8, 0).unwrap();
    });
}
