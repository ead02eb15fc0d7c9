//! What the tests of the C library and of the Open MPI component share.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use wiresum_dataplane::{Config, Engine, Handle, Switch};

pub const STRICT: [&str; 4] = ["-O1", "-Wall", "-Wextra", "-Werror"];

/// A path below `integrations/`.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Cargo leaves the libraries beside the test's own program.
pub fn library(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

/// The standard output and error of a command that must succeed.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success(),
        "{command:?}: {}\n{err}",
        output.status
    );
    (out, err)
}

/// A switch on loopback, in a thread.
pub struct Running {
    pub address: String,
    pub handle: Handle,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Running {
    pub fn start(adjust: impl FnOnce(&mut Config)) -> Running {
        let mut config = Config::new(Engine::Udp, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
        adjust(&mut config);
        let mut switch = Switch::open(&config).unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        Running {
            address: switch.local_addr().to_string(),
            handle: switch.handle(),
            stop: Arc::clone(&stop),
            thread: Some(std::thread::spawn(move || switch.run(&stop).unwrap())),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
