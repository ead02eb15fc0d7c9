//! RoCEv2 on the engines and the transport that speak it.

use std::time::Duration;

use wiresum_collective::{Group, Op, Protocol, Transport};
use wiresum_conformance::{Testbed, assert_error, check_sum};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::wire::roce;

#[test]
fn sums_are_right_through_loss_on_small_and_large_frames() {
    for (mtu, loss) in [(1500, "0.05"), (3000, "0")] {
        let mut layout = Layout::new(3);
        (layout.mtu, layout.loss) = (mtu, loss.parse().unwrap());
        for mut testbed in Testbed::each_on_with(Protocol::Roce, &layout) {
            let words = roce::payload_for_mtu(mtu as usize) / 4;
            let retransmits = testbed.run(|group| {
                for (salt, len) in (0..).zip([63 * words, 0, 1, words, words + 1]) {
                    check_sum(group, len, salt).unwrap();
                }
                group.stats().retransmits
            });
            assert!(loss == "0" || retransmits.iter().sum::<u64>() > 0);
            assert_eq!(testbed.stop_switch().completed(), 63 + 1 + 1 + 1 + 2);
        }
    }
}

#[test]
fn a_rank_that_leaves_or_makes_another_call_is_found_out() {
    for testbed in Testbed::each_on_with(Protocol::Roce, &Layout::new(2)) {
        testbed.run(|group| {
            let mut data = vec![0; 4 + group.rank()];
            assert_error(group.allreduce(&mut data, Op::Sum), &["different calls"]);
        });
        testbed.run(|group| {
            if group.rank() == 0 {
                assert_error(group.barrier(), &["rank 1 of 2 left"]);
            }
        });
    }
}

#[test]
fn a_rank_and_a_switch_that_differ_in_protocol_are_told_so() {
    let layout = Layout::new(1);
    let join = |testbed: &Testbed, protocol| {
        let mut config = testbed.config("odd", 0, 1);
        (config.protocol, config.timeout) = (protocol, Duration::from_secs(2));
        testbed.on_worker(0, || Group::join(&config).map(drop))
    };
    for testbed in Testbed::each_on_with(Protocol::Roce, &layout) {
        assert_error(join(&testbed, Protocol::Native), &["it speaks roce"]);
    }
    if wiresum_testkit::privileged() {
        let testbed = Testbed::on_veth(&layout, Engine::Xdp, Transport::AfXdp);
        assert_error(
            join(&testbed, Protocol::Roce),
            &["runs with --protocol roce"],
        );
    }
}
