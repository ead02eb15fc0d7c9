//! Each kind of NIC serves what the table of guests says, in the mode that it says, and refuses the rest.

use std::net::SocketAddrV4;

use wiresum_collective::{Config, Group, Transport};
use wiresum_conformance::guest::{
    Guest, Nics, assert_uses_vfio, eventually, queue_packets, xsk_modes,
};
use wiresum_conformance::{CheckedSwitch, PACKET_WORDS, assert_error, check_sum, inside, shell};
use wiresum_dataplane::Engine;

/// What each rank sends in a job. No other traffic comes near that.
const PACKETS: u64 = 100;
/// Each job has new ports, so RSS keeps all of these on one of two queues once in 2^39 times.
const MAX_JOBS: usize = 20;

/// Returns the modes of each rank's AF_XDP sockets.
fn run_job(nics: &Nics, switch: SocketAddrV4, transport: Transport) -> Vec<Vec<&'static str>> {
    let workers = nics.workers();
    nics.run(switch, transport, |group| {
        check_sum(group, PACKET_WORDS * PACKETS as usize, 0).unwrap();
        assert_eq!(group.stats().packets, PACKETS, "the packets are full");
        match transport {
            Transport::AfXdp => xsk_modes(&workers[group.rank()]),
            _ => Vec::new(),
        }
    })
}

#[track_caller]
fn assert_sockets(modes: &[&str]) {
    let expected = Guest::this().mode(Engine::AfXdp);
    assert!(
        !modes.is_empty() && modes.iter().all(|&mode| mode == expected),
        "{modes:?}"
    );
}

fn is_spread(frames: &[u64]) -> bool {
    frames.iter().filter(|&&frames| frames >= PACKETS).count() > 1
}

/// Runs jobs until they have come in on several queues, by the driver's count or else by the switch's.
fn assert_rss(nics: &Nics, switch: &CheckedSwitch, engine: Engine) {
    let frames = || match engine {
        Engine::Dpdk => switch.port().queue_frames,
        _ => queue_packets(nics.switch()),
    };
    let mut jobs = 0;
    while !is_spread(&frames()) {
        assert!(jobs < MAX_JOBS, "the queues got {:?}", frames());
        run_job(nics, switch.local_addr(), Transport::Udp);
        jobs += 1;
    }
    if engine == Engine::AfXdp {
        eventually("the status shows both queues", || {
            is_spread(&switch.port().queue_frames)
        });
    }
}

fn assert_serves_or_is_refused(engine: Engine) {
    let (guest, nics) = (Guest::this(), Nics::take(3));
    if guest.rss {
        // igb hashes only the addresses of UDP by default, and two may well share a queue.
        shell(nics.switch(), "ethtool -N eth0 rx-flow-hash udp4 sdfn");
    }
    let config = nics.config(engine);
    if !guest.serves(engine, Transport::Udp) {
        let outcome = CheckedSwitch::start(Some(nics.switch()), &config).map(drop);
        return assert_error(outcome, &[guest.nic, "no native XDP"]);
    }
    let switch = nics.start(&config);
    run_job(&nics, switch.local_addr(), Transport::Udp);
    assert_eq!(
        switch.port().mode,
        guest.mode(engine),
        "{:?}",
        switch.port()
    );
    match engine {
        Engine::Udp => {}
        Engine::Xdp => assert!(shell(nics.switch(), "ip link show eth0").contains(" xdp ")),
        Engine::AfXdp => {
            assert_sockets(&xsk_modes(nics.switch()));
            assert_eq!(switch.port().fallback.is_none(), guest.zero_copy);
        }
        Engine::Dpdk => assert_uses_vfio(std::process::id(), &nics.pci_address(0)),
    }
    if guest.rss {
        assert_rss(&nics, &switch, engine);
    }

    if guest.serves(engine, Transport::AfXdp) {
        let ranks = run_job(&nics, switch.local_addr(), Transport::AfXdp);
        ranks.iter().for_each(|modes| assert_sockets(modes));
    } else {
        let mut config = Config::new(&switch.local_addr().to_string(), "refused", 0, 1);
        config.transport = Transport::AfXdp;
        let outcome = inside(Some(nics.worker(0)), || Group::join(&config));
        assert_error(outcome, &[guest.nic, "no native XDP"]);
    }
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn udp_serves_on_every_nic_in_the_guest() {
    assert_serves_or_is_refused(Engine::Udp);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn xdp_runs_natively_or_is_refused_on_every_nic_in_the_guest() {
    assert_serves_or_is_refused(Engine::Xdp);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn afxdp_has_the_drivers_best_mode_or_is_refused_on_every_nic_in_the_guest() {
    assert_serves_or_is_refused(Engine::AfXdp);
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn dpdk_serves_through_vfio_on_every_nic_in_the_guest() {
    assert_serves_or_is_refused(Engine::Dpdk);
}
