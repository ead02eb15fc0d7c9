//! A switch in one of the test's hosts.

use std::ops::Deref;

use wiresum_dataplane::{Config, Counters, Error, RunningSwitch, Switch};
use wiresum_lab::Host;
use wiresum_protocol::wire::status::PortStatus;

use crate::inside;

pub(crate) const PORT: u16 = 9471;

/// Dropping it fails the test if the switch has failed, which a plain [`RunningSwitch`] only logs.
pub struct CheckedSwitch(Option<RunningSwitch>);

impl CheckedSwitch {
    /// Inside `host`, or with none in the caller's namespace.
    pub fn start(host: Option<&Host>, config: &Config) -> Result<CheckedSwitch, Error> {
        inside(host, || {
            Ok(CheckedSwitch(Some(Switch::open(config)?.spawn()?)))
        })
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

impl Deref for CheckedSwitch {
    type Target = RunningSwitch;

    fn deref(&self) -> &RunningSwitch {
        self.0.as_ref().expect("only stopping takes it")
    }
}

impl Drop for CheckedSwitch {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|switch| switch.stop()) {
            assert!(std::thread::panicking(), "the switch failed: {error}");
        }
    }
}
