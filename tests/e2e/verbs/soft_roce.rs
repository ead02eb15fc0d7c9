//! On Linux's soft RoCE, which a guest's kernel has.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use wiresum_collective::{Config, Group, Protocol, Transport};
use wiresum_conformance::{Testbed, assert_error, check_sum, shell};
use wiresum_dataplane::Engine;
use wiresum_lab::Layout;
use wiresum_protocol::wire::roce;

use super::VERBS;
use crate::common::{BINARY, eventually, stderr, stdout, wiresum};
use crate::train_folder::{Folder, Sample};

fn testbed(layout: &Layout, engine: Engine) -> Testbed {
    Testbed::on_veth_with(Protocol::Roce, layout, engine, Transport::Verbs)
}

fn devices() -> fs::ReadDir {
    fs::read_dir("/sys/class/infiniband").unwrap()
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn sums_are_right_through_loss_on_both_engines_in_the_guest() {
    // 600 packets go round every queue.
    for (engine, mtu, packets) in [(Engine::AfXdp, 1500, 600), (Engine::Dpdk, 3000, 150)] {
        let mut layout = Layout::new(3);
        (layout.mtu, layout.loss) = (mtu, "0.05".parse().unwrap());
        let mut testbed = testbed(&layout, engine);
        let words = roce::payload_for_mtu(mtu as usize) / 4;
        let lengths = [packets * words, 0, 1, words, words + 1];
        let retransmits = testbed.run(|group| {
            for (salt, len) in (0..).zip(lengths) {
                check_sum(group, len, salt).unwrap();
            }
            group.stats().retransmits
        });
        assert!(retransmits.iter().all(|&it| it > 0), "{retransmits:?}");
        assert_eq!(
            testbed.stop_switch().completed(),
            packets as u64 + 1 + 1 + 1 + 2
        );
    }
    assert_eq!(devices().count(), 0);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn ranks_share_a_device_and_reach_it_through_a_vlan_in_the_guest() {
    let mut layout = Layout::new(1);
    layout.single_nic = true;
    let testbed = testbed(&layout, Engine::AfXdp);
    let network = testbed.network();
    for (host, last) in [(network.switch(), 254), (network.worker(0), 1)] {
        let vlan = "ip link add link eth0 name vlan7 up type vlan id 7";
        let line = format!(
            "ethtool -K eth0 txvlan off; {vlan}; ip address add 10.7.0.{last}/24 dev vlan7"
        );
        shell(host, &line);
    }
    let join = |rank| {
        let mut config = testbed.config("shared", rank, 3);
        if rank == 2 {
            config.switch = format!("10.7.0.254:{}", testbed.address().port());
        }
        let mut group = testbed.on_worker(0, || Group::join(&config)).unwrap();
        check_sum(&mut group, 5000, 1).unwrap();
    };
    std::thread::scope(|scope| (0..3).for_each(|rank| _ = scope.spawn(move || join(rank))));
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn faults_of_the_host_are_named_in_the_guest() {
    let mut testbed = testbed(&Layout::new(1), Engine::AfXdp);
    testbed.timeout = Duration::from_secs(10);
    let (host, config) = (testbed.network().worker(0), testbed.config("odd", 0, 1));
    let join = |config: &Config| testbed.on_worker(0, || Group::join(config));

    let said = shell(
        host,
        &format!(
            "ulimit -l 64; ! setpriv --bounding-set -ipc_lock {BINARY} bench allreduce {VERBS} \
             --switch {} --job odd --rank 0 --world-size 1 2>&1",
            config.switch
        ),
    );
    assert!(said.contains("may lock only 64 KiB"), "{said}");

    shell(host, "ip link set eth0 mtu 1100");
    assert_error(join(&config).map(drop), &["path MTU of 512", "1120"]);
    shell(host, "ip link set eth0 mtu 1500");

    shell(
        host,
        "ip link add plain up type veth peer other; ip address add 10.9.0.1/24 dev plain",
    );
    let mut elsewhere = config.clone();
    elsewhere.switch = "10.9.0.2:9471".to_owned();
    assert_error(
        join(&elsewhere).map(drop),
        &["GID for 10.9.0.1 on plain", "has 10.77.0.1"],
    );

    let mut group = join(&config).unwrap();
    check_sum(&mut group, 1, 0).unwrap();
    let device = devices().next().unwrap().unwrap().file_name();
    let removal = testbed.on_worker(0, || {
        Command::new("rdma")
            .args(["link", "delete"])
            .arg(device)
            .spawn()
    });
    let failure = (1..10_000).find_map(|salt| check_sum(&mut group, 1, salt).err());
    assert_error(failure.map_or(Ok(()), Err), &["`rdma link`"]);
    drop(group);
    assert!(removal.unwrap().wait().unwrap().success());
    assert_error(join(&config).map(drop), &["no RDMA device"]);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn training_and_the_c_library_work_in_a_lab_with_loss_in_the_guest() {
    let rows = Sample::new(1, 200, 12, 2).libsvm(&["0", "1"]);
    let folder = Folder::with(&[("rows", &rows)]);
    let lab = |engine| format!("-n 2 --engine {engine} {VERBS} --loss 0.05");
    folder.train("rows --epochs 3 -n 2 --output plain");
    folder.train(&format!("rows --epochs 3 {} --output verbs", lab("dpdk")));
    assert_eq!(
        folder.tensor("verbs", "weight"),
        folder.tensor("plain", "weight")
    );

    let c = Path::new(env!("CARGO_MANIFEST_DIR")).join("../integrations/c");
    let library = std::env::current_exe()
        .unwrap()
        .with_file_name("libwiresum.so");
    std::os::unix::fs::symlink(&library, folder.path("libwiresum.so.1")).unwrap();
    let mut compiler = assert_cmd::Command::new("cc");
    compiler
        .arg("-I")
        .args([c.join("include"), c.join("examples/sum.c"), library]);
    compiler
        .arg("-o")
        .arg(folder.path("sum"))
        .assert()
        .success();
    let mut run = folder.wiresum(&format!("run {} -- ./sum", lab("afxdp")));
    let run = run
        .env("LD_LIBRARY_PATH", folder.path(""))
        .assert()
        .success();
    assert_eq!(stdout(&run), "1 + ... + 2 = 3\n", "{}", stderr(&run));
    assert_eq!(devices().count(), 0);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn a_killed_lab_leaves_no_device_and_holds_up_no_other_in_the_guest() {
    let lab = format!("run -n 1 --engine afxdp {VERBS} -- sh -c");
    for _ in 0..2 {
        let run = wiresum(&lab).arg("kill -KILL $PPID").assert().interrupted();
        assert_eq!(stderr(&run), "");
    }
    eventually("the soft RoCE devices go", || devices().count() == 0);
}
