//! The compiled objects, and typed access to their programs and maps.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use aya::maps::{Map, MapError};
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{ProgramFd, RawTracePoint, TestRun, TestRunOptions, Xdp};
use aya::{Ebpf, EbpfLoader};
use wiresum_protocol::wire::vlan::TAG_LEN;

use crate::{Error, MAX_PAYLOAD};

macro_rules! compiled {
    ($name:literal) => {
        aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/", $name, ".o"))
    };
}

pub static SWITCH: &[u8] = compiled!("switch");
pub static JOB: &[u8] = compiled!("job");
pub static STEER: &[u8] = compiled!("steer");
pub static XSK_REDIRECT: &[u8] = compiled!("xsk_redirect");
pub static SWITCHML: &[u8] = compiled!("switchml");
pub static POOL: &[u8] = compiled!("pool");

/// What the programs decided for a frame.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Drop,
    PassToKernel(Vec<u8>),
    /// A sum is addressed to each rank later, as `bpf/fan_out.h` says; any other frame is addressed already.
    Send(Vec<u8>),
}

pub struct Object(Ebpf);

impl Object {
    pub fn open(loader: &mut EbpfLoader, bytes: &[u8]) -> Result<Object, Error> {
        if bytes.is_empty() {
            return Err(Error::NotBuilt);
        }
        loader.load(bytes).map(Object).map_err(Error::from_aya)
    }

    pub fn program(&mut self, name: &str) -> Result<&mut Xdp, Error> {
        let program = self.0.program_mut(name).ok_or_else(|| absent(name))?;
        Ok(program.try_into()?)
    }

    /// Passes the program through the verifier.
    pub fn load(&mut self, name: &str) -> Result<ProgramFd, Error> {
        let program = self.program(name)?;
        program.load()?;
        program.fd()?.try_clone().map_err(Error::from_aya)
    }

    /// Loads a program, and attaches it to a tracepoint until the link is dropped.
    pub fn trace(&mut self, name: &str, point: &str) -> Result<RawTracePointLink, Error> {
        let program = self.0.program_mut(name).ok_or_else(|| absent(name))?;
        let program: &mut RawTracePoint = program.try_into()?;
        program.load()?;
        let link = program.attach(point)?;
        Ok(program.take_link(link)?)
    }

    /// The kernel's ids of the device maps that have not been taken.
    pub fn device_map_ids(&self) -> Result<BTreeSet<u32>, Error> {
        let infos = self.0.maps().filter_map(|(_, map)| match map {
            Map::DevMap(map) | Map::DevMapHash(map) => Some(map.info()),
            _ => None,
        });
        infos.map(|info| Ok(info?.id())).collect()
    }

    /// Of an array that has not been taken.
    pub fn value_size(&self, name: &str) -> Result<u64, Error> {
        match self.0.map(name) {
            Some(Map::Array(map)) => Ok(map.info()?.value_size().into()),
            _ => Err(absent(name)),
        }
    }

    /// Runs a loaded program on `frame`, sends nothing, and says how long that took.
    pub fn time_frame(&self, name: &str, frame: &[u8]) -> Result<(Verdict, Duration), Error> {
        let mut after = vec![0; frame.len() + TAG_LEN + MAX_PAYLOAD];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut after),
            ..TestRunOptions::new()
        };
        let program: &Xdp = self
            .0
            .program(name)
            .ok_or_else(|| absent(name))?
            .try_into()?;
        let run = program.test_run(options)?;
        after.truncate(run.data_size_out as usize);
        let verdict = match run.return_value {
            1 => Ok(Verdict::Drop),
            2 => Ok(Verdict::PassToKernel(after)),
            3 | 4 => Ok(Verdict::Send(after)),
            action => Err(Error::Kernel(format!(
                "the program returned action {action}"
            ))),
        };
        Ok((verdict?, run.duration))
    }

    /// Another descriptor of a per-CPU array or a program array.
    pub fn share(&self, name: &str) -> Result<OwnedFd, Error> {
        let Some(Map::PerCpuArray(map) | Map::ProgramArray(map)) = self.0.map(name) else {
            return Err(absent(name));
        };
        let copy = map.fd().as_fd().try_clone_to_owned();
        copy.map_err(|error| Error::Kernel(format!("sharing `{name}`: {error}")))
    }

    /// Load the programs first: a map that is dropped can no longer be linked to them.
    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, Error> {
        let map = self.0.take_map(name).ok_or_else(|| absent(name))?;
        Ok(map.try_into()?)
    }
}

fn absent(name: &str) -> Error {
    Error::Kernel(format!("the object has no `{name}`"))
}
