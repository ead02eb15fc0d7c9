//! The kernel's data plane for SwitchML: the attached program, and those of its one session.

use std::net::Ipv4Addr;

use aya::EbpfLoader;
use aya::maps::{Array, DevMap, DevMapHash, MapData, ProgramArray};
use aya::programs::ProgramFd;
use wiresum_protocol::switch::{
    Capacity, Counters, Dataplane, EngineError, JobProgress, JobSpec, Limits, Peer,
};
use wiresum_protocol::switchml::SLOTS;
use wiresum_protocol::switchml::packet::MAX_PAYLOAD;
use wiresum_protocol::{JobId, RankSet};
use zerocopy::FromZeros;

use crate::dispatcher::DispatcherLoader;
use crate::egress::EgressCounter;
use crate::maps::{CounterMap, PoolSettings, PoolSlot, WorkerLocations, read_counters};
use crate::object::{self, Object};
use crate::{Attachment, Error, IngressFilter, Verdict};

const RECEIVE: &str = "wiresum_switchml";

pub struct SwitchMlProgram {
    pub listener: IngressFilter,
    /// Kept because making one parses the kernel's BTF, which is slow.
    loader: EbpfLoader<'static>,
    object: Object,
    dispatchers: DispatcherLoader,
    programs: ProgramArray<MapData>,
    counters: CounterMap,
    interfaces: Vec<u32>,
    pool: Option<Pool>,
    /// The counts of the sessions that have ended.
    retired: Counters,
}

impl SwitchMlProgram {
    /// Loads the program that serves `port` on each of `addresses`.
    pub fn load(addresses: &[Ipv4Addr], port: u16) -> Result<SwitchMlProgram, Error> {
        let mut loader = EbpfLoader::new();
        let mut object = Object::open(&mut loader, object::SWITCHML)?;
        let receive = object.load(RECEIVE)?;
        Ok(SwitchMlProgram {
            listener: IngressFilter::new(&mut object, addresses, port)?,
            dispatchers: DispatcherLoader::new(&mut object, RECEIVE, &receive)?,
            programs: object.take_map("session")?,
            counters: object.take_map("counters")?,
            interfaces: Vec::new(),
            pool: None,
            retired: Counters::default(),
            loader,
            object,
        })
    }

    /// Sessions that are installed later are served there.
    pub fn attach(&mut self, name: &str, index: u32) -> Result<Attachment, Error> {
        let attachment = Attachment::for_replying(self.dispatchers.load_for(index)?, name, index)?;
        self.interfaces.push(index);
        Ok(attachment)
    }

    /// See [`crate::SwitchProgram::try_frame`].
    pub fn try_frame(&mut self, frame: &[u8]) -> Result<Verdict, Error> {
        Ok(self.object.time_frame(RECEIVE, frame)?.0)
    }

    fn try_install(&mut self, job: &JobSpec) -> Result<(), Error> {
        let pool = Pool::load(&mut self.loader, job, &self.interfaces)?;
        self.programs.set(0, &pool.program, 0)?;
        self.pool = Some(pool);
        Ok(())
    }
}

struct Pool {
    _egress: EgressCounter,
    program: ProgramFd,
    fan_out: ProgramFd,
    ranks: u16,
    counters: CounterMap,
    slots: Array<MapData, PoolSlot>,
    locations: Array<MapData, WorkerLocations>,
    synced_moves: Array<MapData, u32>,
    workers: DevMap<MapData>,
}

impl Pool {
    fn load(loader: &mut EbpfLoader, job: &JobSpec, interfaces: &[u32]) -> Result<Pool, Error> {
        let mut settings = PoolSettings::new_zeroed();
        settings.ranks = job.params.ranks.into();
        for (address, peer) in settings.addresses.iter_mut().zip(&job.peers) {
            *address = peer.remote.ip().octets();
        }
        let copies = settings.ranks * interfaces.len().max(1) as u32;
        loader
            .map_max_entries("workers", settings.ranks)
            .map_max_entries("everywhere", copies);
        let mut object = Object::open(loader, object::POOL)?;
        let (program, fan_out) = (
            object.load("wiresum_pool")?,
            object.load("wiresum_pool_fan_out")?,
        );
        let mut egress = EgressCounter::attach(&mut object)?;
        egress.watch(&object.device_map_ids()?)?;
        for &index in interfaces {
            egress.watch_driver(&mut object, index)?;
        }
        let mut settings_map: Array<_, PoolSettings> = object.take_map("settings")?;
        settings_map.set(0, settings, 0)?;
        let mut by_index: DevMapHash<_> = object.take_map("interfaces")?;
        for &index in interfaces {
            by_index.insert(index, index, Some(&fan_out), 0)?;
        }
        let mut everywhere: DevMap<_> = object.take_map("everywhere")?;
        for (entry, &index) in (0..copies).zip(interfaces.iter().cycle()) {
            everywhere.set(entry, index, Some(&fan_out), 0)?;
        }
        Ok(Pool {
            _egress: egress,
            program,
            fan_out,
            ranks: job.params.ranks,
            counters: object.take_map("counters")?,
            slots: object.take_map("slots")?,
            locations: object.take_map("locations")?,
            synced_moves: object.take_map("synced_moves")?,
            workers: object.take_map("workers")?,
        })
    }

    /// Aims one copy of a sum at each worker, once all have shown where they are.
    fn sync_workers(&mut self) -> Result<(), Error> {
        let locations = self.locations.get(&0, 0)?;
        let interfaces = &locations.interfaces[..self.ranks.into()];
        if interfaces.contains(&0) || locations.moves == self.synced_moves.get(&0, 0)? {
            return Ok(());
        }
        for (rank, &index) in (0..).zip(interfaces) {
            self.workers.set(rank, index, Some(&self.fan_out), 0)?;
        }
        Ok(self.synced_moves.set(0, locations.moves, 0)?)
    }

    /// Reads the slots without their locks, which is good enough for a status.
    fn progress(&self) -> JobProgress {
        let open = self.slots.iter().flatten().filter_map(|slot| {
            let set = slot.lacking.iter().position(|&lacking| lacking > 0)?;
            Some(RankSet(slot.seen[set].into()))
        });
        let memory = (SLOTS * size_of::<PoolSlot>()) as u64;
        JobProgress::of_unnumbered(
            read_counters(&self.counters).completed(),
            memory,
            self.ranks,
            open,
        )
    }
}

impl Dataplane for SwitchMlProgram {
    fn limits(&self) -> Limits {
        Limits {
            engine: "xdp",
            max_payload: MAX_PAYLOAD as u16,
            capacity: Capacity::UNBOUNDED,
        }
    }

    fn check_path(&self, _: Peer) -> Result<(), EngineError> {
        Ok(())
    }

    fn install(&mut self, job: &JobSpec) -> Result<(), EngineError> {
        Ok(self.try_install(job)?)
    }

    fn remove(&mut self, _: JobId) {
        if let Some(pool) = self.pool.take() {
            let _ = self.programs.clear_index(&0);
            self.retired += read_counters(&pool.counters);
        }
    }

    fn tick(&mut self) {
        // Until this succeeds, sums go to every interface, which is slower but as right.
        let _ = self.pool.as_mut().map(Pool::sync_workers);
    }

    fn counters(&self) -> Counters {
        let mut total = self.retired;
        total += read_counters(&self.counters);
        if let Some(pool) = &self.pool {
            total += read_counters(&pool.counters);
        }
        total
    }

    fn progress(&self, _: JobId) -> JobProgress {
        self.pool
            .as_ref()
            .map_or_else(JobProgress::default, Pool::progress)
    }
}
