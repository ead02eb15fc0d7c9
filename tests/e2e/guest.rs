//! Training on real data through each fast engine, on igb's driver, gives the weights of loopback.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::Value;
use wiresum_conformance::guest::{Nics, assert_uses_vfio, queue_packets, xsk_modes};
use wiresum_dataplane::Engine;
use wiresum_testkit::fashion_mnist;

use crate::common::{background, eventually};
use crate::switch_harness::{Switch, inside, shell};
use crate::train_folder::Folder;

const IMAGES: u32 = 640;
const TRAINING: &str = "images --labels labels --model softmax --epochs 5 --batch 32";
/// A rank sends at least a packet for each batch. No other traffic comes near that.
const PACKETS: u64 = 5 * IMAGES as u64 / 32;
/// Each run has new ports, so RSS puts both ranks on one of two queues half of the time.
const MAX_RUNS: usize = 24;

/// The first [`IMAGES`] items of an IDX file, as an IDX file.
fn first_items(file: &Path, header_len: usize, item_len: usize) -> Vec<u8> {
    let len = header_len + IMAGES as usize * item_len;
    let script = format!("gzip -dc \"$0\" | head -c {len}");
    let mut bytes = Command::new("sh")
        .args(["-c", &script])
        .arg(file)
        .output()
        .unwrap()
        .stdout;
    assert_eq!(bytes.len(), len);
    bytes[4..8].copy_from_slice(&IMAGES.to_be_bytes());
    bytes
}

fn bits(folder: &Folder, model: &str) -> Vec<u64> {
    let tensors = ["weight", "bias"].map(|name| folder.tensor(model, name).1);
    tensors.concat().into_iter().map(f64::to_bits).collect()
}

struct Fixture {
    switch: Switch,
    nics: Nics,
    folder: Folder,
    loopback: Vec<u64>,
    engine: Engine,
}

impl Fixture {
    /// Trains on loopback, and starts a switch on a NIC.
    fn start(engine: Engine) -> Option<Fixture> {
        let (data, folder) = (fashion_mnist()?, Folder::with(&[]));
        folder.write(
            "images",
            first_items(&data.join("t10k-images-idx3-ubyte.gz"), 16, 28 * 28),
        );
        folder.write(
            "labels",
            first_items(&data.join("t10k-labels-idx1-ubyte.gz"), 8, 1),
        );
        let result = folder.train(&format!("{TRAINING} -n 2 --output model"));
        // Weights of zero give ln 10.
        assert!(result["objective"].as_f64().unwrap() < 1.0, "{result}");

        let nics = Nics::take(3);
        // igb hashes only the addresses of UDP by default, and two may well share a queue.
        shell(nics.switch(), "ethtool -N eth0 rx-flow-hash udp4 sdfn");
        let config = nics.config(engine);
        let mut command = background(&format!(
            "switch --open --engine {engine} --listen {}",
            config.listen
        ));
        if !config.eal_args.is_empty() {
            command.args(["--eal-args", &config.eal_args.join(" ")]);
        }
        Some(Fixture {
            switch: inside(nics.switch(), || Switch::from_command(command)),
            loopback: bits(&folder, "model"),
            nics,
            folder,
            engine,
        })
    }

    fn port(&self) -> Value {
        inside(self.nics.worker(0), || self.switch.status())["ports"][0].clone()
    }

    fn reported_frames(&self) -> Vec<u64> {
        serde_json::from_value(self.port()["queue_frames"].clone()).unwrap()
    }

    /// By the driver's count, where the kernel has the NIC.
    fn frames(&self) -> Vec<u64> {
        if self.engine != Engine::Dpdk {
            return queue_packets(self.nics.switch());
        }
        // The switch reads its ports once a second.
        thread::sleep(Duration::from_millis(1500));
        self.reported_frames()
    }

    fn train(&self, run: usize, transport: &str) {
        let train = |rank: usize| {
            let arguments = format!(
                "{TRAINING} --switch {} --job run{run} --rank {rank} --world-size 2 --transport {transport} \
                 --timeout 60 --output model{run}",
                self.switch.address
            );
            let mut command = self.folder.wiresum(&format!("train {arguments}"));
            inside(self.nics.worker(rank), || command.assert().success());
        };
        thread::scope(|scope| {
            scope.spawn(|| train(1));
            train(0);
        });
        let weights = bits(&self.folder, &format!("model{run}"));
        assert!(
            weights == self.loopback,
            "the weights differ from loopback's"
        );
    }

    /// Trains until one run has come in on several queues. Every run must give the right weights.
    fn train_on_several_queues(&self, transport: &str) {
        let mut before = self.frames();
        for run in 0..MAX_RUNS {
            self.train(run, transport);
            let after = self.frames();
            let gains = after
                .iter()
                .zip(&before)
                .map(|(after, before)| after - before);
            if is_spread(gains) {
                return;
            }
            before = after;
        }
        panic!("no run used several queues, which got {before:?}");
    }
}

fn is_spread(frames: impl IntoIterator<Item = u64>) -> bool {
    frames
        .into_iter()
        .filter(|&frames| frames >= PACKETS)
        .count()
        > 1
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn training_through_xdp_gives_the_weights_of_loopback_in_the_guest() {
    let Some(fixture) = Fixture::start(Engine::Xdp) else {
        return;
    };
    fixture.train_on_several_queues("udp");
    assert_eq!(fixture.port()["mode"], "native");
    assert!(shell(fixture.nics.switch(), "ip link show eth0").contains(" xdp "));
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn training_through_zero_copy_afxdp_gives_the_weights_of_loopback_in_the_guest() {
    let Some(fixture) = Fixture::start(Engine::AfXdp) else {
        return;
    };
    fixture.train_on_several_queues("afxdp");
    assert_eq!(fixture.port()["mode"], "zero-copy");
    assert_eq!(xsk_modes(fixture.nics.switch()), ["zero-copy"; 2]);
    eventually("the status shows both queues", || {
        is_spread(fixture.reported_frames())
    });
}

#[test]
#[ignore = "run by tests/guest/suite"]
fn training_through_dpdk_on_vfio_gives_the_weights_of_loopback_in_the_guest() {
    let Some(fixture) = Fixture::start(Engine::Dpdk) else {
        return;
    };
    fixture.train_on_several_queues("udp");
    assert_eq!(fixture.port()["mode"], "vfio-pci");
    assert_uses_vfio(fixture.switch.process.0.id(), &fixture.nics.pci_address(0));
}
