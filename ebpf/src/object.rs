//! The compiled objects, and typed access to their programs and maps.

use aya::maps::{Map, MapError};
use aya::programs::{ProgramFd, Xdp};
use aya::{Ebpf, EbpfLoader};

use crate::Error;

macro_rules! compiled {
    ($name:literal) => {
        aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/", $name, ".o"))
    };
}

pub static SWITCH: &[u8] = compiled!("switch");
pub static JOB: &[u8] = compiled!("job");
pub static STEER: &[u8] = compiled!("steer");
pub static INTAKE: &[u8] = compiled!("intake");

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
        program.try_into().map_err(Error::from_aya)
    }

    /// Passes the program through the verifier.
    pub fn load(&mut self, name: &str) -> Result<ProgramFd, Error> {
        let program = self.program(name)?;
        program.load().map_err(Error::from_aya)?;
        program
            .fd()
            .map_err(Error::from_aya)?
            .try_clone()
            .map_err(Error::from_aya)
    }

    /// Load the programs first: a map that is dropped can no longer be linked to them.
    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, Error> {
        let map = self.0.take_map(name).ok_or_else(|| absent(name))?;
        map.try_into().map_err(Error::from_aya)
    }
}

fn absent(name: &str) -> Error {
    Error::Kernel(format!("the object has no `{name}`"))
}
