//! Compiles the shaders, and dispatches them over a panel.

use wgpu::{BindGroupLayout, ComputePass, ComputePipeline};
use zerocopy::{Immutable, IntoBytes};

use super::context::GpuContext;
use super::panel::{Panel, lanes};
use super::program::{Program, dispatch};
use crate::Error;
use crate::kernel::step::Step;

/// The threads of every workgroup. The shaders' reductions count on this number.
const THREADS: usize = 64;
/// The most rows of one forward pass, the centres among them. The batch follows them in the input.
pub(super) const BATCH_AT: usize = 1024;
/// The most rows of one backward dispatch, which keeps its loops and workgroup counts short.
const BACKWARD_ROWS: usize = 4096;

/// The arguments of a dispatch.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct DispatchArgs {
    learning_rate: f32,
    l2: f32,
    l1: f32,
    row_share: f32,
    /// 1 or 0, like the next.
    variance_reduced: f32,
    look_ahead: f32,
    /// The rows of the batch.
    pub span: f32,
    /// The panel's columns.
    width: u32,
    segments: u32,
    segment_length: u32,
    pub centres_row: u32,
    /// The rows of the input to take.
    first: u32,
    count: u32,
    /// Whether other dispatches add to the same sums: earlier panels, or later rows.
    more: u32,
    /// Numbers the batches, from 1.
    pub stamp: u32,
}

impl DispatchArgs {
    pub(super) fn new(step: &Step) -> Self {
        Self {
            learning_rate: step.learning_rate as f32,
            l2: (step.penalty.l2 as f32).min(f32::MAX),
            l1: (step.penalty.l1 as f32).min(f32::MAX),
            row_share: step.row_share as f32,
            variance_reduced: step.variance_reduced.into(),
            look_ahead: step.look_ahead.into(),
            ..Self::default()
        }
    }

    fn on(self, panel: &Panel, first: usize, count: usize, more: bool) -> Self {
        Self {
            width: panel.columns.len() as u32,
            segments: panel.segments as u32,
            segment_length: panel.segment_length as u32,
            first: first as u32,
            count: count as u32,
            more: more.into(),
            ..self
        }
    }
}

/// How a shard's values lie on the GPU.
#[derive(Clone, Copy)]
pub(super) enum Storage {
    /// As floats if `bits` is 32, and otherwise as codes.
    Dense { bits: usize },
    /// A row of centres follows the shard's rows, and has this number.
    Sparse { centres_row: u32 },
}

enum Backward {
    Dense(ComputePipeline),
    /// `mark`, `add` and `settle`.
    Sparse([ComputePipeline; 3]),
}

pub(super) struct Shaders {
    pub layout: BindGroupLayout,
    outputs: usize,
    forward: ComputePipeline,
    total: ComputePipeline,
    backward: Backward,
}

impl Shaders {
    pub(super) fn compile(
        context: &GpuContext,
        storage: Storage,
        outputs: usize,
    ) -> Result<Self, Error> {
        let sparse = matches!(storage, Storage::Sparse { .. });
        let (body, bindings, bits) = match storage {
            Storage::Dense { bits } => (include_str!("dense.wgsl"), 5, bits),
            Storage::Sparse { .. } => (include_str!("sparse.wgsl"), 8, 32),
        };
        let constants = [
            ("OUTPUTS", outputs),
            ("BITS", bits),
            ("LANES", lanes(outputs)),
            ("THREADS", THREADS),
            ("BATCH_AT", BATCH_AT),
        ];
        let source = [include_str!("common.wgsl"), body].concat();
        let read_only = [false, true, false, false, true, true, false, false];
        let program =
            Program::compile::<DispatchArgs>(context, &constants, &source, &read_only[..bindings]);
        let pipeline = |name| program.pipeline(name);
        let shaders = Self {
            outputs,
            forward: pipeline(match (sparse, outputs) {
                (true, _) => "forward",
                (false, 1) => "forward_one",
                (false, _) => "forward_many",
            }),
            total: pipeline("total"),
            backward: match sparse {
                true => Backward::Sparse(["mark", "add", "settle"].map(pipeline)),
                false => Backward::Dense(pipeline("backward")),
            },
            layout: program.layout,
        };
        context.check().map(|()| shaders)
    }

    /// Leaves a panel's share of `rows` rows in the partials, or adds it to them if `onto`.
    pub(super) fn forward(
        &self,
        pass: &mut ComputePass<'_>,
        panel: &Panel,
        call: DispatchArgs,
        rows: usize,
        onto: bool,
    ) {
        let (tile_rows, tile_outputs) = match self.backward {
            Backward::Sparse(_) => (1, lanes(self.outputs)),
            Backward::Dense(_) if self.outputs == 1 => (4, 1),
            Backward::Dense(_) => (16, 16),
        };
        let call = call.on(panel, 0, rows, onto);
        let tiles = [
            rows.div_ceil(tile_rows),
            panel.segments,
            self.outputs.div_ceil(tile_outputs),
        ];
        dispatch(pass, &self.forward, call, tiles);
        let values = rows * (2 * self.outputs + 1);
        dispatch(pass, &self.total, call, [values.div_ceil(THREADS), 1, 1]);
    }

    /// Takes a panel through the backward pass of `rows` rows, and steps its weights.
    pub(super) fn backward(
        &self,
        pass: &mut ComputePass<'_>,
        panel: &Panel,
        call: DispatchArgs,
        rows: usize,
    ) {
        // A batch without rows still steps by the mean gradient.
        let calls = (0..rows.max(1)).step_by(BACKWARD_ROWS).map(|first| {
            let count = BACKWARD_ROWS.min(rows - first);
            call.on(panel, first, count, first + count < rows)
        });
        let width = panel.columns.len();
        match &self.backward {
            Backward::Dense(backward) => {
                let tiles = [width.div_ceil(THREADS), self.outputs.div_ceil(4), 1];
                calls.for_each(|call| dispatch(pass, backward, call, tiles));
            }
            Backward::Sparse([mark, add, settle]) => {
                let lanes = lanes(self.outputs);
                let output_tiles = self.outputs.div_ceil(lanes);
                for (pipeline, depth) in [(mark, 1), (add, output_tiles)] {
                    for call in calls.clone() {
                        let tiles = [call.count as usize, panel.segments, depth];
                        dispatch(pass, pipeline, call, tiles);
                    }
                }
                let touched = width.min(rows * panel.longest_row);
                let tiles = [touched.div_ceil(THREADS / lanes), output_tiles, 1];
                dispatch(pass, settle, call.on(panel, 0, 0, false), tiles);
            }
        }
    }
}
