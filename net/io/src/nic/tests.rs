//! The decisions, on the facts in `facts/`. Those in `recorded` were read in QEMU guests. Those in
//! `from-source` were written from the drivers' defaults in the source of Linux 7.3, with plausible
//! counts of CPUs and channels: no hardware gave them.

use serde_json::{Value, json};

use super::XdpUse::{Redirect, Socket};
use super::*;
use crate::Interface;

/// The facts of a NIC, with `changes` laid over them.
fn nic(name: &str, changes: Value) -> Nic {
    fn merge(facts: &mut Value, changes: Value) {
        match changes {
            Value::Object(fields) => fields
                .into_iter()
                .for_each(|(k, v)| merge(&mut facts[k], v)),
            other => *facts = other,
        }
    }
    let path = |kind| {
        format!(
            "{}/src/nic/facts/{kind}/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        )
    };
    let text = std::fs::read(path("recorded")).or_else(|_| std::fs::read(path("from-source")));
    let mut facts = serde_json::from_slice(&text.unwrap()).unwrap();
    merge(&mut facts, changes);
    serde_json::from_value(facts).unwrap()
}

fn at_mtu(name: &str, mtu: u32) -> Nic {
    nic(name, json!({"mtu": mtu}))
}

fn on_6_1(name: &str, mtu: u32) -> Nic {
    nic(
        name,
        json!({"mtu": mtu, "kernel": "6.1.0-40-amd64", "xdp": null}),
    )
}

/// Four channels, whose interrupts are on `cpus`.
fn narrowed(name: &str, cpus: [u32; 4]) -> Nic {
    let interrupts = (0..).zip(cpus).map(|(queue, cpu)| {
        json!({"queue": queue, "irq": 120 + queue, "allowed_cpus": "0-15", "cpus": cpu.to_string()})
    });
    let bus = json!({"interrupts": Vec::from_iter(interrupts)});
    nic(name, json!({"channels": {"combined": 4}, "bus": bus}))
}

#[track_caller]
fn assert_says(text: Option<String>, words: &str) {
    let text = text.unwrap_or_default();
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}

#[track_caller]
fn assert_works(nic: &Nic) {
    let found = (
        nic.foresee_refusal(),
        nic.check(Redirect),
        nic.check(Socket),
    );
    assert_eq!(found, (None, Ok(()), Ok(())), "{:?}", nic.driver);
}

fn why_copied(nic: &Nic) -> Option<String> {
    match nic.zero_copy() {
        ZeroCopy::No(reason) => Some(reason),
        ZeroCopy::Try { .. } => None,
    }
}

#[test]
fn default_settings_work_on_both_kernels() {
    for name in ["mlx5", "ice", "bnxt", "i40e", "ixgbe", "igc"] {
        for nic in [at_mtu(name, 1500), on_6_1(name, 1500)] {
            assert_works(&nic);
            assert_eq!(nic.single_buffer_mtu(), 1500);
            assert_eq!(why_copied(&nic).is_some(), name == "bnxt", "{name}");
        }
    }
}

#[test]
fn an_interrupt_past_the_channels_is_refused_where_the_cpu_picks_the_send_queue() {
    for name in ["mlx5", "i40e"] {
        let mut nic = narrowed(name, [2, 3, 4, 5]);
        assert_says(nic.check(Redirect).err(), "queue 2 interrupts CPU 4");
        let fix = "`ethtool -L eth1 combined 16 && ethtool -X eth1 equal 4`";
        assert_says(nic.check(Redirect).err(), fix);
        assert_eq!(nic.check(Socket), Ok(()));
        nic.rss_queues = Some(vec![0, 1]);
        assert_works(&nic);
        assert_works(&narrowed(name, [0, 1, 2, 3]));
    }
    for name in ["ice", "bnxt", "ixgbe"] {
        assert_works(&narrowed(name, [2, 3, 4, 5]));
    }
}

#[test]
fn another_nics_interrupt_past_the_channels_is_refused_too() {
    let (sender, mut receiver) = (
        narrowed("mlx5", [0, 1, 2, 3]),
        narrowed("ice", [0, 1, 2, 3]),
    );
    receiver.name = "eth2".to_owned();
    assert_eq!(Nic::check_together(&[&sender, &receiver]), Ok(()));
    receiver.bus = narrowed("ice", [0, 1, 2, 9]).bus;
    assert_eq!(receiver.check(XdpUse::Redirect), Ok(()));
    let refusal = Nic::check_together(&[&sender, &receiver]).err();
    assert_says(
        refusal,
        "on eth2 queue 3 interrupts CPU 9; run `ethtool -L eth1 combined",
    );
}

#[test]
fn interrupts_are_moved_where_the_channels_cannot_cover_the_cpus() {
    let mut nic = narrowed("mlx5", [2, 3, 4, 5]);
    nic.online_cpus = "0-127".parse().unwrap();
    let fix = "for irq in 122 123; do echo 0-3 > /proc/irq/$irq/smp_affinity_list; done";
    assert_says(nic.check(Redirect).err(), fix);
}

#[test]
fn too_few_channels_are_refused_where_any_cpu_may_poll() {
    let unseen = nic("mlx5", json!({"channels": {"combined": 4}}));
    assert_says(unseen.check(Redirect).err(), "cannot be read");
    let mut threaded = narrowed("mlx5", [0, 1, 2, 3]);
    threaded.bus.as_mut().unwrap().threaded_napi = true;
    assert_says(threaded.check(Redirect).err(), "NAPI threads");
}

#[test]
fn a_jumbo_mtu_on_mlx5_needs_the_legacy_receive_queue() {
    let fix = "`ethtool --set-priv-flags eth1 rx_striding_rq off`";
    assert_works(&at_mtu("mlx5", 3498));
    for usage in [Redirect, Socket] {
        assert_says(at_mtu("mlx5", 3499).check(usage).err(), fix);
    }
    assert_eq!(at_mtu("mlx5", 9000).foresee_refusal(), None);
    assert_says(on_6_1("mlx5", 9000).foresee_refusal(), fix);
    let legacy = json!({"mtu": 9000, "private_flags": {"rx_striding_rq": false}});
    let legacy = nic("mlx5", legacy);
    assert_works(&legacy);
    assert_eq!(legacy.single_buffer_mtu(), 3498);
}

#[test]
fn mlx5_with_lro_is_not_said_to_lack_xdp() {
    let merging = json!({"offloads": {"rx-lro": true}, "xdp": {"native": false}});
    let mut nic = nic("mlx5", merging);
    assert_says(nic.foresee_refusal(), "`ethtool -K eth1 rx-lro off`");
    nic.mtu = 9000;
    assert_says(nic.check(Socket).err(), "rx-lro off && ethtool --set-priv");
}

#[test]
fn header_split_is_refused_unless_the_driver_drops_it_by_itself() {
    let ice = nic("ice", json!({"header_split": true}));
    assert_says(ice.check(Socket).err(), "-G eth1 tcp-data-split off");
    let gve = json!({"header_split": true, "channels": {"rx": 4, "tx": 4}});
    assert_says(nic("gve", gve).foresee_refusal(), "tcp-data-split off");
    let mut forced = nic("bnxt", json!({"offloads": {"rx-gro-hw": false}}));
    assert_says(forced.foresee_refusal(), "-G eth1 tcp-data-split auto");
    forced.mtu = 9000;
    assert_works(&forced);
}

#[test]
fn legacy_rx_is_refused_for_redirects_only() {
    for name in ["i40e", "ixgbe"] {
        let nic = nic(name, json!({"private_flags": {"legacy-rx": true}}));
        assert_says(nic.check(Redirect).err(), "eth1 legacy-rx off");
        assert_eq!(nic.check(Socket), Ok(()));
    }
}

#[test]
fn a_driver_of_single_buffers_names_its_largest_mtu() {
    for (mut nic, most) in [
        (at_mtu("ixgbe", 9000), 3050),
        (at_mtu("igc", 9000), 1500),
        (at_mtu("ena", 9001), 3498),
        (at_mtu("gve", 8896), 2032),
        (on_6_1("ice", 9000), 3046),
        (on_6_1("i40e", 9000), 3046),
    ] {
        let fix = format!("`ip link set eth1 mtu {most}`");
        assert_says(nic.foresee_refusal(), &fix);
        nic.mtu = most;
        assert!(!nic.foresee_refusal().unwrap_or_default().contains("MTU"));
    }
}

#[test]
fn a_driver_that_chains_buffers_takes_jumbo_frames_and_keeps_packets_to_the_first() {
    for (name, longest) in [("ice", 3046), ("i40e", 3046), ("bnxt", 3498)] {
        assert_works(&at_mtu(name, 9000));
        assert_eq!(at_mtu(name, 9000).single_buffer_mtu(), longest);
    }
}

#[test]
fn cloud_nics_need_half_their_channels() {
    assert_says(at_mtu("ena", 1500).foresee_refusal(), "-L eth1 combined 4`");
    assert_says(at_mtu("gve", 1460).foresee_refusal(), "-L eth1 rx 4 tx 4`");
    assert_works(&nic(
        "ena",
        json!({"mtu": 1500, "channels": {"combined": 4}}),
    ));
    assert_works(&nic("gve", json!({"channels": {"rx": 4, "tx": 4}})));
    let uneven = nic("gve", json!({"channels": {"rx": 2, "tx": 4}}));
    assert_says(uneven.foresee_refusal(), "-L eth1 rx 2 tx 2`");
    assert_says(on_6_1("gve", 1460).foresee_refusal(), "no native XDP");
}

#[test]
fn the_rules_of_single_drivers_are_predicted() {
    let split = json!({"channels": {"rx": 4, "tx": 4, "combined": 0}});
    for (name, changes, fix) in [
        ("bnxt", split, "rx 0 tx 0 combined 4"),
        ("ixgbe", json!({"offloads": {"rx-lro": true}}), "rx-lro off"),
        (
            "ixgbe",
            json!({"bus": {"virtual_functions": 2}}),
            "sriov_numvfs",
        ),
        ("ixgbe", json!({"online_cpus": "0-191"}), "nr_cpus=128"),
    ] {
        assert_says(nic(name, changes).foresee_refusal(), fix);
    }
}

#[test]
fn zero_copy_is_tried_only_where_the_hosts_longest_frame_passes() {
    let tried = |multi_buffer| ZeroCopy::Try { multi_buffer };
    assert_eq!(at_mtu("ice", 3814).zero_copy(), tried(false));
    assert_eq!(at_mtu("ice", 3815).zero_copy(), tried(true));
    assert_eq!(at_mtu("i40e", 9000).zero_copy(), tried(true));
    assert_eq!(at_mtu("mlx5", 3754).zero_copy(), tried(false));
    assert_says(why_copied(&at_mtu("mlx5", 9000)), "eth1 mtu 3754");
    let unchained = json!({"mtu": 9000, "xdp": {"zero_copy_segments": 0}});
    assert_says(why_copied(&nic("ice", unchained)), "eth1 mtu 3814");
}

#[test]
fn an_unknown_driver_gets_sizes_that_are_safe_with_any() {
    let unknown = |name, mtu: u32| nic(name, json!({"driver": "novel", "mtu": mtu}));
    assert_works(&unknown("ice", 9000));
    assert_eq!(unknown("ice", 9000).single_buffer_mtu(), 1500);
    assert_eq!(unknown("ixgbe", 3000).single_buffer_mtu(), 3000);
    assert_says(unknown("ixgbe", 9000).foresee_refusal(), "eth1 mtu 1500");
    assert_says(why_copied(&unknown("ixgbe", 3400)), "eth1 mtu 3046");
}

#[test]
fn a_burst_of_redirects_leaves_room_in_the_send_ring() {
    let frames = |name| at_mtu(name, 1500).xdp_send_frames();
    assert_eq!(
        ["ice", "i40e", "gve"].map(frames),
        [224, 480, 496].map(Some)
    );
    assert_eq!(at_mtu("ice", 1500).receive_ring(), Some(2048));
}

#[test]
fn loopback_is_read_without_privileges_and_has_no_hardware() {
    let nic = Nic::read(&Interface::find("lo").unwrap()).unwrap();
    assert!(nic.has_offload("rx-checksum") && !nic.has_offload("rx-lro"));
    assert!(!nic.online_cpus.is_empty());
    assert_eq!((nic.xdp_send_frames(), nic.bus), (None, None));
}

/// The commands of its advice, or the finding where there is none.
fn advice(nic: &Nic) -> Vec<String> {
    let all = nic.advice(&nic.online_cpus).into_iter();
    all.map(|it| it.command.unwrap_or(it.finding)).collect()
}

#[test]
fn advice_sets_only_what_the_driver_reports() {
    let placed = |name| advice(&nic(name, json!({"bus": {"iommu": "passthrough"}})));
    let adaptive = "ethtool -C eth1 adaptive-rx off rx-usecs 0";
    assert_eq!(placed("ice"), ["ethtool -G eth1 tx 1024", adaptive]);
    let fixed = "ethtool -C eth1 rx-usecs 0";
    assert_eq!(placed("igc"), ["ethtool -G eth1 rx 1024 tx 1024", fixed]);
}

#[test]
fn channels_are_advised_for_every_cpu_before_an_interrupt_strays() {
    let fix = "ethtool -L eth1 combined 16 && ethtool -X eth1 equal 4";
    assert_eq!(advice(&narrowed("mlx5", [0, 1, 2, 3]))[0], fix);
    assert!(
        !advice(&narrowed("ice", [0, 1, 2, 3]))
            .concat()
            .contains("-L")
    );
}

#[test]
fn queues_are_kept_to_the_nics_own_node_with_a_cpu_each() {
    let mut nic = narrowed("ice", [8, 8, 0, 9]);
    nic.rss_queues = Some(vec![0, 1, 2, 3]);
    let bus = nic.bus.as_mut().unwrap();
    (bus.numa_node, bus.local_cpus) = (Some(1), "8-10".parse().ok());
    bus.iommu = Some(Iommu::Lazy);
    let found = advice(&nic);
    assert_eq!(found[1], "ethtool -X eth1 equal 3");
    let moves = "echo 9 > /proc/irq/121/smp_affinity_list && \
                 echo 10 > /proc/irq/122/smp_affinity_list";
    assert_eq!(found[2], moves);
    assert!(found[4].contains("`taskset -c 8-10`") && found[5].contains("`iommu=pt`"));
    let confined = nic.advice(&"8-9".parse().unwrap());
    assert!(confined.iter().all(|it| it.topic != "numa"));
}

#[test]
fn emulated_nics_are_judged_as_they_behave() {
    for (name, zero_copy) in [
        ("igb", true),
        ("igb-6.1", false),
        ("virtio", true),
        ("virtio-6.1", false),
        ("vmxnet3", false),
    ] {
        assert_works(&at_mtu(name, 1500));
        assert_eq!(
            why_copied(&at_mtu(name, 1500)).is_none(),
            zero_copy,
            "{name}"
        );
    }
    assert_says(at_mtu("e1000e", 1500).foresee_refusal(), "no native XDP");
    assert_says(at_mtu("igb", 3047).foresee_refusal(), "eth0 mtu 3046");
    assert_works(&at_mtu("virtio", 9000));
    assert_says(why_copied(&at_mtu("virtio", 9000)), "eth0 mtu 3814");
}

#[test]
fn an_mtu_that_attaches_but_overflows_the_buffer_is_refused() {
    for (name, most) in [("vmxnet3", 3050), ("virtio-6.1", 3478)] {
        assert_works(&at_mtu(name, most));
        let fix = format!("eth0 mtu {most}");
        assert_says(at_mtu(name, most + 1).check(Socket).err(), &fix);
    }
}

#[test]
fn what_the_hypervisor_withholds_from_virtio_is_named() {
    let with = |features| nic("virtio", json!({"bus": {"virtio": features}}));
    let direct = with(json!({"access_platform": false}));
    assert_says(why_copied(&direct), "iommu_platform=on");
    assert_works(&with(json!({"mergeable_buffers": false})));
    let big = with(json!({"mergeable_buffers": false, "guest_gso": true}));
    assert_says(big.check(Socket).err(), "mrg_rxbuf=on");
    let fixed = with(json!({"guest_gso": true, "controls_offloads": false}));
    assert_says(fixed.foresee_refusal(), "ctrl_guest_offloads=on");
}
