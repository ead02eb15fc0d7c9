//! What is particular to the `dpdk` transport. The other files run it with every engine.

use std::net::Ipv4Addr;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_collective::{Config, Endpoint, Group, Op, Transport};
use wiresum_conformance::guest::{Nics, assert_uses_vfio};
use wiresum_conformance::{PACKET_WORDS, Testbed, assert_error, check_sum, inside, shell};
use wiresum_dataplane::Engine;
use wiresum_lab::{Host, Lab, Layout, Spec};

const WORDS: usize = 100 * PACKET_WORDS;

fn testbed(workers: usize) -> Option<Testbed> {
    let mut layout = Layout::new(workers);
    layout.single_nic = true;
    let possible = wiresum_testkit::privileged() && wiresum_testkit::program("ping");
    possible.then(|| Testbed::on_veth(&layout, Engine::Udp, Transport::Dpdk))
}

/// Takes a worker's address from its kernel, and makes the switch's kernel ask for it.
fn hand_over(testbed: &Testbed, rank: usize, world_size: usize) -> Config {
    let worker = testbed.network().worker(rank);
    shell(worker, "ip address flush dev eth0");
    let forget = format!("ip neighbour del {} dev eth0", worker.address());
    shell(testbed.network().switch(), &forget);
    let mut config = testbed.config("owned", rank, world_size);
    (config.interface, config.source_address) = (Some("eth0".into()), Some(worker.address()));
    config
}

fn ping(from: &Host, to: Ipv4Addr) {
    let line = format!("ip neighbour flush to {to}; ping -c 2 -i 0.1 -w 30 -s 1000 {to}");
    let said = shell(from, &line);
    assert!(!said.contains("DUP") && !said.contains("wrong"), "{said}");
}

fn udp_counter(host: &Host, name: &str) -> u64 {
    let line = format!("nstat -asz {name} | awk '/^Udp/ {{ print $2 }}'");
    shell(host, &line).trim().parse().unwrap()
}

#[test]
fn on_a_shared_interface_the_kernel_sends_only_the_first_requests_and_gets_no_reply() {
    let Some(mut testbed) = testbed(2) else {
        return;
    };
    // The kernel would get the echoes of further ports' probes.
    testbed.channels = Some(1);
    let worker = testbed.network().worker(0);
    testbed.run(|group| {
        (0..10).for_each(|salt| check_sum(group, WORDS, salt).unwrap());
        ping(testbed.network().switch(), worker.address());
    });
    assert!((1..100).contains(&udp_counter(worker, "UdpOutDatagrams")));
    assert_eq!(udp_counter(worker, "UdpInDatagrams"), 0);
}

#[test]
fn an_owned_port_answers_arp_and_ping_while_its_rank_computes_and_joins_again() {
    let Some(testbed) = testbed(2) else { return };
    let configs = [0, 1].map(|rank| hand_over(&testbed, rank, 2));
    for salt in 0..2 {
        testbed.on_workers(|rank| {
            let mut group = Group::join(&configs[rank]).unwrap();
            check_sum(&mut group, WORDS, salt).unwrap();
            let address = configs[rank].source_address.unwrap();
            ping(testbed.network().switch(), address);
            check_sum(&mut group, WORDS, salt).unwrap();
        });
    }
}

#[test]
fn heartbeats_go_on_while_a_rank_computes_or_streams_and_its_sums_wait_for_it() {
    let Some(mut testbed) = testbed(2) else {
        return;
    };
    testbed.timeout = Duration::from_secs(2);
    let configs = [0, 1].map(|rank| hand_over(&testbed, rank, 2));
    let long = 2 * testbed.timeout;
    testbed.on_workers(|rank| {
        let mut group = Group::join(&configs[rank]).unwrap();
        let mut data = vec![1_u32; WORDS];
        let pending = group.start_allreduce(&data, Op::Sum).unwrap();
        if rank == 0 {
            thread::sleep(long);
        }
        group.wait(pending, &mut data).unwrap();
        assert!(data.iter().all(|&sum| sum == 2));
        group.barrier().unwrap();
        let (start, mut is_over) = (Instant::now(), [0_u8]);
        while is_over == [0] {
            check_sum(&mut group, WORDS, 0).unwrap();
            is_over = [(start.elapsed() > long).into()];
            group.allreduce(&mut is_over, Op::Max).unwrap();
        }
    });
}

#[test]
fn a_switch_that_changes_its_mac_address_is_found_again() {
    let Some(testbed) = testbed(2) else { return };
    let network = testbed.network();
    let configs = [hand_over(&testbed, 0, 2), testbed.config("owned", 1, 2)];
    let mac = "02:00:00:00:00:99";
    testbed.on_workers(|rank| {
        let mut group = Group::join(&configs[rank]).unwrap();
        check_sum(&mut group, WORDS, 0).unwrap();
        if rank == 1 {
            shell(network.switch(), &format!("ip link set eth0 address {mac}"));
            shell(network.worker(1), "ip neighbour flush dev eth0 nud all");
        }
        check_sum(&mut group, WORDS, 1).unwrap();
    });
}

#[test]
fn a_switch_on_another_subnet_needs_a_gateway_and_the_error_says_so() {
    let Some(testbed) = testbed(1) else { return };
    let router = testbed.network().switch();
    shell(
        router,
        "ip address add 10.78.0.1/32 dev lo; echo 1 >/proc/sys/net/ipv4/conf/eth0/arp_ignore",
    );
    let mut config = hand_over(&testbed, 0, 1);
    config.switch = format!("10.78.0.1:{}", testbed.address().port());
    testbed.on_worker(0, || {
        let mut direct = config.clone();
        direct.timeout = Duration::from_millis(500);
        let parts = ["10.78.0.1 does not answer ARP", "--gateway"];
        assert_error(Group::join(&direct), &parts);
        config.gateway = Some(router.address());
        check_sum(&mut Group::join(&config).unwrap(), WORDS, 0).unwrap();
    });
}

/// Each thread that polls caches some of the port's buffers.
#[test]
fn many_threads_take_turns_on_one_port_without_loss() {
    let Some(testbed) = testbed(1) else { return };
    let mut group = testbed.on_worker(0, || testbed.join(&testbed.config("j", 0, 1)).unwrap());
    fn in_nested_threads(group: &mut Group, depth: u32) {
        check_sum(group, WORDS, depth).unwrap();
        if depth > 0 {
            thread::scope(|scope| drop(scope.spawn(|| in_nested_threads(group, depth - 1))));
        }
    }
    in_nested_threads(&mut group, 40);
    let stats = group.stats();
    assert!(stats.retransmits < stats.packets / 10, "{stats:?}");
}

#[test]
fn settings_that_do_not_fit_the_port_are_refused_with_the_fix() {
    let Some(testbed) = testbed(1) else { return };
    let refused = |config: &Config, change: &dyn Fn(&mut Config), is_usage, part| {
        let mut config = config.clone();
        change(&mut config);
        let error = Group::join(&config).unwrap_err();
        assert_eq!(error.is_usage(), is_usage, "{error}");
        assert_error(Err::<(), _>(error), &[part]);
    };
    let (other, switch) = (Ipv4Addr::new(10, 77, 0, 99), *testbed.address().ip());
    testbed.on_worker(0, || {
        let shared = testbed.config("j", 0, 1);
        refused(&shared, &|it| it.vlan = Some(7), true, "that DPDK owns");
        let foreign = |it: &mut Config| it.source_address = Some(other);
        refused(&shared, &foreign, true, "does not have 10.77.0.99");
        let local = |it: &mut Config| it.switch = "127.0.0.1:9".into();
        refused(&shared, &local, false, "use the udp transport");
        let first = Endpoint::open(&shared).unwrap();
        refused(&shared, &|_| (), false, "through one Endpoint");
        drop(first);

        let owned = hand_over(&testbed, 0, 1);
        let unset = |it: &mut Config| it.source_address = None;
        refused(&owned, &unset, true, "WIRESUM_SOURCE_ADDRESS");
        let taken = |it: &mut Config| it.source_address = Some(switch);
        refused(&owned, &taken, true, "cannot be this rank's address");
    });
}

#[test]
fn replies_that_come_on_another_interface_are_noticed() {
    let Some(testbed) = testbed(1) else { return };
    let worker = testbed.network().worker(0);
    shell(
        worker,
        "ip link add spare up type veth peer name other; ip address add 10.79.0.1/24 dev spare",
    );
    let mut config = testbed.config("j", 0, 1);
    // The route has the address of one interface, and leaves by the other.
    shell(worker, "ip route add 10.77.0.254 dev eth0 src 10.79.0.1");
    shell(
        testbed.network().switch(),
        "ip route add 10.79.0.1 via 10.77.0.1",
    );
    config.timeout = Duration::from_secs(10);
    let joined = testbed.on_worker(0, || Group::join(&config));
    assert_error(joined, &["another interface than spare"]);
}

#[test]
fn a_labs_switch_on_memif_leaves_no_socket_behind() {
    let mut spec = Spec::new(1);
    (spec.engine, spec.transport) = (Engine::Dpdk, Transport::Dpdk);
    let mut lab = Lab::build(&spec).unwrap();
    // The rank counts the listeners on its link's socket.
    let script = r#"socket=${WIRESUM_EAL_ARGS#*socket=}
                    [ "$(grep -cF "${socket%%,*}" /proc/net/unix)" = 1 ]"#;
    let rank = || {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    };
    (0..3).for_each(|_| lab.run(rank).unwrap());
}

#[test]
#[ignore = "needs a guest"]
fn a_rank_on_vfio_sums_answers_ping_and_joins_again_on_a_vlan_in_the_guest() {
    let nics = Nics::take(2);
    let (host, address) = (nics.switch(), nics.worker(0).address());
    let switch = nics.start(&nics.config(Engine::Udp));
    let device = nics.bind_to_vfio(1);
    let mut config = Config::new(&switch.local_addr().to_string(), "vfio", 0, 1);
    (config.transport, config.source_address) = (Transport::Dpdk, Some(address));
    config.eal_args = Vec::from(["-l", "0", "-a", &device, "--in-memory"].map(str::to_owned));
    config.timeout = Duration::from_secs(6);
    let join_and_sum = |config: &Config| {
        let mut group = inside(Some(nics.worker(0)), || Group::join(config)).unwrap();
        assert_uses_vfio(std::process::id(), &device);
        check_sum(&mut group, WORDS, 0).unwrap();
        ping(host, address);
        group
    };
    let mut group = join_and_sum(&config);
    thread::sleep(config.timeout + Duration::from_secs(1));
    check_sum(&mut group, WORDS, 1).unwrap();
    drop(group);

    crate::dpdk::move_to_vlan(host);
    config.vlan = Some(7);
    join_and_sum(&config);
}
