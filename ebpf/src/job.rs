//! One job's program and maps.

use std::collections::BTreeSet;

use aya::EbpfLoader;
use aya::maps::{Array, DevMap, MapData};
use aya::programs::ProgramFd;
use wiresum_protocol::switch::{Counters, JobProgress, JobSpec};
use wiresum_protocol::{Channel, JobParams, MAX_RANKS, Rank, RankSet, Seq};
use zerocopy::FromZeros;

use crate::maps::{CounterMap, JobSettings, ReturnPath, Routes, Slot, read_counters};
use crate::object::{self, Object};
use crate::{Error, mapped};

/// The paths to a job's ranks, by local rank, and for a leaf the path upstream.
pub struct JobPaths {
    pub down: Vec<ReturnPath>,
    pub up: Option<ReturnPath>,
}

/// All that the kernel knows of a job when it verifies the programs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MapSizes {
    ranks: u32,
    channels: u32,
    /// Of all channels.
    slots: u32,
    rows_per_slot: u16,
}

impl MapSizes {
    pub fn of(job: &JobSpec) -> MapSizes {
        MapSizes {
            ranks: job.params.ranks.into(),
            channels: job.params.channels.into(),
            slots: job.params.slots() as u32 * u32::from(job.params.channels),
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
            .map_max_entries("routes", sizes.channels)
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
            ranks: job.params.ranks,
            channels: job.params.channels.into(),
            slots: job.params.slots() as u32,
            payload: job.params.payload,
            rows: sizes.rows_per_slot,
            local_rank: (job.uplink.map_or(Rank::NONE, |it| it.local_rank).0 as u8).into(),
        };
        let slot_bytes = u64::from(sizes.slots) * size_of::<Slot>() as u64;
        let memory_bytes = slot_bytes + u64::from(sizes.rows()) * object.value_size("rows")?;
        let device_maps = object.device_map_ids()?;
        let mut settings_map: Array<_, JobSettings> = object.take_map("settings")?;
        settings_map.set(0, settings, 0)?;
        let (down, up) = (&paths.down[..], paths.up.as_slice());
        let mut all = Routes::new_zeroed();
        for (index, path) in (0..).zip(down).chain((MAX_RANKS..).zip(up)) {
            all.to[index] = path.back;
        }
        let mut routes: Array<_, Routes> = object.take_map("routes")?;
        (0..sizes.channels).try_for_each(|channel| routes.set(channel, all, 0))?;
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
            .zip(mapped::read_all(&self.slots).unwrap_or_default())
            .filter(|(_, slot)| slot.seen != 0 && slot.done == 0);
        let open = open.map(|(index, slot)| {
            (
                Channel((index / self.params.slots()) as u8),
                Seq(slot.lap + index % self.params.slots()),
                self.params.everyone().without(RankSet(slot.seen)),
            )
        });
        JobProgress::new(self.counters().completed(), self.memory_bytes, open)
    }
}
