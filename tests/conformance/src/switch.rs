//! A switch in one of the test's hosts.

use std::net::{SocketAddr, SocketAddrV4};

use wiresum_dataplane::{Config, Counters, Error, Handle, Switch};
use wiresum_lab::Host;
use wiresum_protocol::wire::status::PortStatus;

use crate::inside;

pub(crate) const PORT: u16 = 9471;

/// It stops when dropped, and fails the test if it has failed.
pub struct RunningSwitch(Option<wiresum_dataplane::RunningSwitch>);

impl RunningSwitch {
    /// Inside `host`, or with none in the caller's namespace.
    pub fn start(host: Option<&Host>, config: &Config) -> Result<RunningSwitch, Error> {
        inside(host, || {
            Ok(RunningSwitch(Some(Switch::open(config)?.spawn()?)))
        })
    }

    fn running(&self) -> &wiresum_dataplane::RunningSwitch {
        self.0.as_ref().expect("only stopping takes it")
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.running().local_addr()
    }

    pub fn controller(&self) -> Option<SocketAddr> {
        self.running().controller_addr()
    }

    pub fn handle(&self) -> &Handle {
        self.running().handle()
    }

    /// The status of its only port, which may be a second old.
    #[track_caller]
    pub fn port(&self) -> PortStatus {
        match &self.handle().status().ports[..] {
            [port] => port.clone(),
            ports => panic!("expected one port, got {ports:?}"),
        }
    }

    pub fn stop(mut self) -> Counters {
        self.0.take().unwrap().stop().expect("the switch runs")
    }
}

impl Drop for RunningSwitch {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|switch| switch.stop()) {
            assert!(std::thread::panicking(), "the switch failed: {error}");
        }
    }
}
