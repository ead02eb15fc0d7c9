//! One job's program and maps.

use std::collections::BTreeSet;

use aya::EbpfLoader;
use aya::maps::{Array, DevMap, MapData};
use aya::programs::ProgramFd;
use wiresum_protocol::switch::{Counters, JobProgress, JobSpec};
use wiresum_protocol::{JobParams, MAX_RANKS, Rank, RankSet, Seq};

use crate::Error;
use crate::maps::{CounterMap, JobSettings, ReturnPath, Route, Slot, read_counters};
use crate::object::{self, Object};

/// The paths to a job's ranks, by local rank, and for a leaf the path upstream.
pub struct JobPaths {
    pub down: Vec<ReturnPath>,
    pub up: Option<ReturnPath>,
}

/// All that the kernel knows of a job when it verifies the programs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MapSizes {
    ranks: u32,
    slots: u32,
    rows_per_slot: u16,
}

impl MapSizes {
    pub fn of(job: &JobSpec) -> MapSizes {
        MapSizes {
            ranks: job.params.ranks.into(),
            slots: job.params.slots() as u32,
            rows_per_slot: job.uplink.map_or(job.params.ranks, |_| 2),
        }
    }

    fn rows(self) -> u32 {
        self.slots * u32::from(self.rows_per_slot)
    }
}

/// Programs that the kernel has taken, with maps that are still empty.
pub struct Verified {
    object: Object,
    program: ProgramFd,
    fill: ProgramFd,
}

impl Verified {
    pub fn load(loader: &mut EbpfLoader, sizes: MapSizes) -> Result<Verified, Error> {
        loader
            .map_max_entries("rows", sizes.rows())
            .map_max_entries("ranks_and_spare", sizes.ranks + 1)
            .map_max_entries("slots", sizes.slots)
            .map_max_entries("ranks", sizes.ranks);
        let mut object = Object::open(loader, object::JOB)?;
        Ok(Verified {
            program: object.load("wiresum_job")?,
            fill: object.load("wiresum_fill")?,
            object,
        })
    }
}

pub struct JobProgram {
    pub program: ProgramFd,
    /// Its part of the egress program; see `bpf/fan_out.h`.
    pub fill: ProgramFd,
    pub device_maps: BTreeSet<u32>,
    params: JobParams,
    memory_bytes: u64,
    counters: CounterMap,
    slots: Array<MapData, Slot>,
}

impl JobProgram {
    pub fn new(
        verified: Verified,
        job: &JobSpec,
        paths: &JobPaths,
        fan_out: &ProgramFd,
    ) -> Result<JobProgram, Error> {
        let (mut object, sizes) = (verified.object, MapSizes::of(job));
        let settings = JobSettings {
            token: job.key.token.0,
            everyone: job.params.everyone().0,
            ranks: sizes.ranks,
            slots: sizes.slots,
            payload: job.params.payload,
            rows: sizes.rows_per_slot,
            local_rank: (job.uplink.map_or(Rank::NONE, |it| it.local_rank).0 as u8).into(),
        };
        let slot_bytes = u64::from(settings.slots) * size_of::<Slot>() as u64;
        let memory_bytes = slot_bytes + u64::from(sizes.rows()) * object.value_size("rows")?;
        let device_maps = object.device_map_ids()?;
        let mut settings_map: Array<_, JobSettings> = object.take_map("settings")?;
        settings_map.set(0, settings, 0)?;
        let mut routes: Array<_, Route> = object.take_map("routes")?;
        let (down, up) = (&paths.down[..], paths.up.as_slice());
        let numbered = (0..).zip(down).chain((MAX_RANKS as u32..).zip(up));
        for (index, path) in numbered {
            routes.set(index, path.back, 0)?;
        }
        for (name, paths, spare) in [
            ("ranks", down, None),
            ("ranks_and_spare", down, down.first()),
            ("uplink", up, up.first()),
        ] {
            let mut devices: DevMap<_> = object.take_map(name)?;
            for (index, path) in (0..).zip(paths.iter().chain(spare)) {
                devices.set(index, path.interface, Some(fan_out), 0)?;
            }
        }
        Ok(JobProgram {
            program: verified.program,
            fill: verified.fill,
            memory_bytes,
            device_maps,
            params: job.params,
            counters: object.take_map("counters")?,
            slots: object.take_map("slots")?,
        })
    }

    pub fn counters(&self) -> Counters {
        read_counters(&self.counters)
    }

    /// Reads the slots without their locks, which is good enough for a status.
    pub fn progress(&self) -> JobProgress {
        let open = (0..)
            .zip(self.slots.iter().flatten())
            .filter(|(_, slot)| slot.seen != 0 && slot.done == 0);
        let open = open.map(|(index, slot)| {
            (
                Seq(slot.lap + index),
                self.params.everyone().without(RankSet(slot.seen)),
            )
        });
        JobProgress::new(self.counters().completed(), self.memory_bytes, open)
    }
}
