//! The kernel's data plane: the shared programs, and one more for each job.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use aya::EbpfLoader;
use aya::maps::{Array, DevMap, HashMap, MapData, PerCpuArray, ProgramArray};
use aya::programs::{ProgramFd, TestRun, TestRunOptions};
use wiresum_protocol::JobId;
use wiresum_protocol::switch::{Counters, Dataplane, Event, JobSpec, Limits, Peer};
use zerocopy::FromZeros;

use crate::layout::{Addresses, Arrival, JobSettings, Listener, Port, PortKey};
use crate::object::{self, Object};
use crate::{Attachment, Error, MAX_PAYLOAD};

/// A veth ring holds 256 frames and a NIC's about 1,024; this is 512 frames of standard size.
const QUEUE_BYTES: usize = 512 * 1472;

type CounterMap = PerCpuArray<MapData, [u64; Event::COUNT]>;

pub struct SwitchProgram {
    /// Kept because making one parses the kernel's BTF, which is slow.
    loader: EbpfLoader<'static>,
    object: Object,
    receive: ProgramFd,
    fan_out: ProgramFd,
    port: u16,
    programs: ProgramArray<MapData>,
    arrivals: HashMap<MapData, Addresses, Arrival>,
    ports: HashMap<MapData, PortKey, Port>,
    counters: CounterMap,
    jobs: BTreeMap<JobId, Installed>,
    /// The counts of the jobs that have ended.
    retired: Counters,
}

struct Installed {
    counters: CounterMap,
    ports: Vec<PortKey>,
}

/// What the programs decided for a frame.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Drop,
    PassToKernel(Vec<u8>),
    SendBack(Vec<u8>),
    SendToAll(Vec<u8>),
}

impl SwitchProgram {
    /// Loads the shared programs, to serve `port` on each of `addresses`.
    pub fn load(addresses: &[Ipv4Addr], port: u16) -> Result<SwitchProgram, Error> {
        let listener = Listener::new(addresses, port)?;
        let mut loader = EbpfLoader::new();
        let mut object = Object::open(&mut loader, object::SWITCH)?;
        let (receive, fan_out) = (
            object.load("wiresum_switch")?,
            object.load("wiresum_fan_out")?,
        );
        let mut settings: Array<_, Listener> = object.take_map("listener")?;
        settings.set(0, listener, 0).map_err(Error::from_aya)?;
        Ok(SwitchProgram {
            programs: object.take_map("jobs")?,
            arrivals: object.take_map("arrivals")?,
            ports: object.take_map("ports")?,
            counters: object.take_map("counters")?,
            jobs: BTreeMap::new(),
            retired: Counters::default(),
            loader,
            object,
            receive,
            fan_out,
            port,
        })
    }

    pub fn attach(&self, name: &str, index: u32) -> Result<Attachment, Error> {
        Attachment::new(&self.receive, name, index)
    }

    /// Runs the programs on `frame` as if it had come in on the loopback interface, and sends
    /// nothing. Slots and counters change as they would for a real frame.
    pub fn try_frame(&mut self, frame: &[u8]) -> Result<Verdict, Error> {
        Ok(self.time_frame(frame)?.0)
    }

    /// The same, with the time that the programs took.
    pub fn time_frame(&mut self, frame: &[u8]) -> Result<(Verdict, Duration), Error> {
        let mut after = vec![0; frame.len()];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut after),
            ..TestRunOptions::new()
        };
        let run = self
            .object
            .program("wiresum_switch")?
            .test_run(options)
            .map_err(Error::from_aya)?;
        after.truncate(run.data_size_out as usize);
        let verdict = match run.return_value {
            1 => Ok(Verdict::Drop),
            2 => Ok(Verdict::PassToKernel(after)),
            3 => Ok(Verdict::SendBack(after)),
            4 => Ok(Verdict::SendToAll(after)),
            action => Err(Error::Kernel(format!(
                "the program returned action {action}"
            ))),
        };
        Ok((verdict?, run.duration))
    }

    fn arrival(&self, peer: Peer) -> Result<Arrival, String> {
        let back = Addresses::new(SocketAddrV4::new(peer.local, self.port), peer.remote);
        self.arrivals.get(&back, 0).map_err(|_| {
            format!(
                "packets from {} do not pass the switch's XDP program: they come from the switch's own host, \
                 on an interface not named by --iface, or with a VLAN tag; mend that, or use --engine udp",
                peer.remote.ip()
            )
        })
    }

    fn load_job(
        &mut self,
        job: &JobSpec,
        arrivals: &[Arrival],
    ) -> Result<(ProgramFd, CounterMap), Error> {
        let settings = JobSettings {
            token: job.key.token.0,
            everyone: job.shape.everyone().0,
            ranks: job.shape.ranks.into(),
            slots: job.shape.slots() as u32,
            payload: job.shape.payload.into(),
            padding: 0,
        };
        self.loader
            .map_max_entries("slots", settings.slots)
            .map_max_entries("ranks", settings.ranks);
        let mut object = Object::open(&mut self.loader, object::JOB)?;
        let program = object.load("wiresum_job")?;
        let mut settings_map: Array<_, JobSettings> = object.take_map("settings")?;
        settings_map.set(0, settings, 0).map_err(Error::from_aya)?;
        let mut ranks: DevMap<_> = object.take_map("ranks")?;
        for (rank, arrival) in (0..).zip(arrivals) {
            ranks
                .set(rank, arrival.interface, Some(&self.fan_out), 0)
                .map_err(Error::from_aya)?;
        }
        Ok((program, object.take_map("counters")?))
    }

    fn try_install(&mut self, job: &JobSpec, arrivals: &[Arrival]) -> Result<(), Error> {
        let (program, counters) = self.load_job(job, arrivals)?;
        let installed = Installed {
            counters,
            ports: Vec::new(),
        };
        let installed = self.jobs.entry(job.key.id).or_insert(installed);
        for (interface, port) in ports_of(arrivals) {
            let key = PortKey {
                token: job.key.token.0,
                interface: interface.into(),
            };
            self.ports.insert(key, port, 0).map_err(Error::from_aya)?;
            installed.ports.push(key);
        }
        self.programs
            .set(job.key.id.0.into(), &program, 0)
            .map_err(Error::from_aya)
    }
}

/// Groups the ranks by the interface that they lie behind.
fn ports_of(arrivals: &[Arrival]) -> BTreeMap<u32, Port> {
    let mut ports = BTreeMap::new();
    for (cursor, arrival) in (0..).zip(arrivals) {
        let port = ports.entry(arrival.interface).or_insert(Port {
            cursor,
            ..Port::new_zeroed()
        });
        port.routes[port.count as usize] = arrival.back;
        port.count += 1;
    }
    ports
}

fn read_counters(map: &CounterMap) -> Counters {
    let mut total = Counters::default();
    for per_cpu in map.get(&0, 0).iter().flat_map(|values| values.iter()) {
        total += Counters::from(*per_cpu);
    }
    total
}

impl Dataplane for SwitchProgram {
    fn limits(&self) -> Limits {
        Limits {
            engine: "xdp",
            max_payload: MAX_PAYLOAD as u16,
            queue_bytes: QUEUE_BYTES,
        }
    }

    fn check_path(&self, peer: Peer) -> Result<(), String> {
        self.arrival(peer).map(drop)
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), String> {
        let arrivals: Vec<_> = job
            .peers
            .iter()
            .map(|&peer| self.arrival(peer))
            .collect::<Result<_, _>>()?;
        self.try_install(job, &arrivals).map_err(|error| {
            self.remove(job.key.id);
            // A verifier's log has many lines, and a refusal has one.
            error.to_string().replace(char::is_control, " ")
        })
    }

    fn remove(&mut self, job: JobId) {
        let Some(installed) = self.jobs.remove(&job) else {
            return;
        };
        // These fail only for an entry that a failed install never made.
        let _ = self.programs.clear_index(&job.0.into());
        for key in &installed.ports {
            let _ = self.ports.remove(key);
        }
        self.retired += read_counters(&installed.counters);
    }

    fn counters(&self) -> Counters {
        let mut total = self.retired;
        for map in self
            .jobs
            .values()
            .map(|job| &job.counters)
            .chain([&self.counters])
        {
            total += read_counters(map);
        }
        total
    }
}
