//! Training: its speed against workers, and its objective against time.

use std::collections::{BTreeMap, BTreeSet};

use super::builder::{Builder, Piece};
use super::{WORKERS, workers_name};
use crate::plot::{Line, Plot, Point, Scale};
use crate::results::Training;

impl<'a> Builder<'a> {
    fn by_problem(&self) -> BTreeMap<&'a str, Vec<&'a Training>> {
        let mut problems: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for training in &self.results.trainings {
            let name = Some(&*training.problem).filter(|name| !name.is_empty());
            problems
                .entry(name.unwrap_or("Training"))
                .or_default()
                .push(training);
        }
        problems
    }

    pub(super) fn scaling(&mut self) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (problem, runs) in self.by_problem() {
            if runs.iter().all(|run| run.workers == runs[0].workers) {
                continue;
            }
            let points = runs.iter().filter_map(|run| {
                let point = Point::at(run.workers as f64, run.samples_per_second?);
                Some(Piece::new(
                    run.label.clone(),
                    run.source,
                    point.x,
                    vec![point],
                ))
            });
            let (y, lines) = (
                ("Samples a second", Scale::Amount),
                self.lines(points, true),
            );
            plots.push(Plot::of_lines(problem.into(), WORKERS, y, lines));
        }
        plots
    }

    pub(super) fn objectives(&mut self) -> Vec<Plot> {
        let mut plots = Vec::new();
        // Another penalty has another optimum, so no run borrows one.
        let groups = self.by_problem().into_iter().flat_map(|(problem, runs)| {
            let (bounded, others): (Vec<_>, Vec<_>) =
                runs.into_iter().partition(|run| run.bounds.is_some());
            [(problem, true, bounded), (problem, false, others)]
        });
        for (problem, is_bounded, runs) in groups {
            let height = |run: &Training, objective: f64| match run.bounds {
                Some((start, optimum)) => (objective - optimum) / (start - optimum),
                None => objective,
            };
            let mut sources: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
            for run in &runs {
                sources.entry(&run.label).or_default().insert(run.source);
            }
            let mut lines = Vec::new();
            for run in &runs {
                let mut label = format!("{}, {}", run.label, workers_name(run.workers));
                if sources[&run.label].len() > 1 {
                    label += &format!(" [{}]", self.results.source_name(run.source));
                }
                let point = |&(time, it)| Point::at(time, height(run, it));
                let (pen, points) = (self.pen(&label, false), run.history.iter().map(point));
                lines.push(Line {
                    label,
                    pen,
                    points: points.collect(),
                    dotted: Vec::new(),
                    crosses: Vec::new(),
                    is_joined: true,
                });
            }
            let x = ("Seconds, without loading", Scale::Log);
            let y = match is_bounded {
                true => ("Share of the way to the optimum left", Scale::Log),
                false => ("Objective", Scale::Linear),
            };
            plots.push(Plot::of_lines(problem.into(), x, y, lines));
        }
        plots
    }
}
