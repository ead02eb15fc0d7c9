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

pub struct JobProgram {
    pub program: ProgramFd,
    pub device_maps: BTreeSet<u32>,
    params: JobParams,
    counters: CounterMap,
    slots: Array<MapData, Slot>,
}

impl JobProgram {
    pub fn load(
        loader: &mut EbpfLoader,
        job: &JobSpec,
        paths: &JobPaths,
        fan_out: &ProgramFd,
    ) -> Result<JobProgram, Error> {
        let settings = JobSettings {
            token: job.key.token.0,
            everyone: job.params.everyone().0,
            ranks: job.params.ranks.into(),
            slots: job.params.slots() as u32,
            payload: job.params.payload.into(),
            local_rank: job.uplink.map_or(Rank::NONE, |it| it.local_rank).0.into(),
        };
        loader
            .map_max_entries("slots", settings.slots)
            .map_max_entries("ranks", settings.ranks);
        let mut object = Object::open(loader, object::JOB)?;
        let program = object.load("wiresum_job")?;
        let device_maps = object.device_map_ids()?;
        let mut settings_map: Array<_, JobSettings> = object.take_map("settings")?;
        settings_map.set(0, settings, 0)?;
        let mut routes: Array<_, Route> = object.take_map("routes")?;
        for (name, paths, first_route) in [
            ("ranks", &paths.down[..], 0),
            ("uplink", paths.up.as_slice(), MAX_RANKS as u32),
        ] {
            let mut devices: DevMap<_> = object.take_map(name)?;
            for (index, path) in (0..).zip(paths) {
                devices.set(index, path.interface, Some(fan_out), 0)?;
                routes.set(first_route + index, path.back, 0)?;
            }
        }
        Ok(JobProgram {
            program,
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
        JobProgress::new(
            self.counters().completed(),
            self.params.slots() * size_of::<Slot>() as u64,
            open,
        )
    }
}
