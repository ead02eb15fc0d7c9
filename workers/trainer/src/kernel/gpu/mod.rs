//! The kernels for `--device gpu`: forward, backward and step as compute shaders.
//!
//! Within a pass the data and the weights stay on the GPU. Then the weights return to the solver's
//! table, where it takes the snapshot, and a CPU kernel chooses the centres and scales.
//!
//! A GPU that has failed gives scores that are no numbers. That ends the pass on every rank, and
//! the solver then learns the cause from [`Kernel::check`].

mod adapter;
mod context;
mod device_state;
mod lookahead;
mod operator;
mod panel;
mod program;
mod shaders;
#[cfg(test)]
mod tests;

use wiresum_data::Matrix;

use super::dense::DenseKernel;
use super::packed::PackedKernel;
use super::simd::Isa;
use super::sparse::SparseKernel;
use super::step::Step;
use super::traits::{Kernel, Partials, Products, boxed};
use super::weight_table::{Curvature, WeightTable};
use crate::Error;
use crate::archive::StateVisitor;
use context::GpuContext;
use device_state::DeviceState;
use lookahead::Lookahead;
pub(crate) use operator::GpuOperator;
use shaders::Storage;

/// Whether a GPU can be opened, and what its user should know.
pub(crate) fn probe() -> Result<Option<String>, Error> {
    Ok(adapter::caveat(&GpuContext::open(0)?.info))
}

/// Which side has changed the weights since the last copy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastWriter {
    Host,
    Gpu,
    Neither,
}

pub(crate) struct GpuKernel<'a> {
    name: String,
    host: Box<dyn Kernel + 'a>,
    outputs: usize,
    newer: LastWriter,
    lookahead: Lookahead,
    gpu: DeviceState,
}

impl<'a> GpuKernel<'a> {
    /// `gpu_rank` is this rank's number among those on its host that use a GPU. A batch goes to the
    /// GPU in windows of `window` rows.
    pub(crate) fn new(
        gpu_rank: usize,
        isa: Isa,
        matrix: &'a Matrix,
        outputs: usize,
        [batch, window]: [usize; 2],
    ) -> Result<(Self, WeightTable), Error> {
        let context = GpuContext::open(gpu_rank)?;
        match adapter::caveat(&context.info) {
            Some(caveat) if gpu_rank == 0 => tracing::warn!("{caveat}"),
            Some(_) => {}
            None => tracing::info!("computing on the GPU {:?}", context.info.name),
        }
        Self::on(context, isa, matrix, outputs, [batch, window])
    }

    fn on(
        context: GpuContext,
        isa: Isa,
        matrix: &'a Matrix,
        outputs: usize,
        [batch, window]: [usize; 2],
    ) -> Result<(Self, WeightTable), Error> {
        context.check_outputs(outputs)?;
        let (name, host, table, panels, storage);
        match matrix {
            Matrix::Dense(dense) => {
                panels = panel::dense(&context, dense, outputs)?;
                (host, table) = boxed(DenseKernel::new(isa, dense, outputs)?);
                (name, storage) = ("dense".into(), Storage::Dense { bits: 32 });
            }
            Matrix::Sparse(sparse) => {
                let built = SparseKernel::new(isa, sparse, outputs, batch)?;
                panels = panel::sparse(&context, &built.0.rows, sparse.rows(), &built.1)?;
                (host, table) = boxed(built);
                let centres_row = sparse.rows() as u32;
                (name, storage) = ("sparse".into(), Storage::Sparse { centres_row });
            }
            Matrix::Packed(packed) => {
                panels = panel::packed(&context, packed, outputs)?;
                (host, table) = boxed(PackedKernel::new(isa, packed, outputs)?);
                let bits = packed.width();
                (name, storage) = (format!("packed{}", packed.bits()), Storage::Dense { bits });
            }
        }
        let gpu = DeviceState::new(context, panels, storage, outputs, batch)?;
        gpu.context.check()?;
        let kernel = Self {
            name: name + "-gpu",
            host,
            outputs,
            newer: LastWriter::Host,
            lookahead: Lookahead::new(batch, window),
            gpu,
        };
        Ok((kernel, table))
    }

    fn bring_to_gpu(&mut self, table: &WeightTable) -> Result<(), Error> {
        self.gpu.context.check()?;
        if self.newer == LastWriter::Host {
            self.newer = LastWriter::Neither;
            self.gpu.upload(table)?;
        }
        Ok(())
    }
}

// The errors that are dropped here stay with the context, for `check`.
impl Kernel for GpuKernel<'_> {
    fn name(&self, _: Isa) -> String {
        self.name.clone()
    }

    fn state_bytes(&self) -> usize {
        self.host.state_bytes()
    }

    fn check(&self) -> Result<(), Error> {
        self.gpu.context.check()
    }

    fn release(&mut self, table: &mut WeightTable) {
        let newer = std::mem::replace(&mut self.newer, LastWriter::Host);
        if self.lookahead.reset(&mut self.gpu).is_ok() && newer == LastWriter::Gpu {
            let _ = self.gpu.download(table);
        }
    }

    fn forward(
        &mut self,
        table: &WeightTable,
        upcoming: &[u32],
        step: &Step,
        mut out: Partials<'_>,
    ) {
        let done = self
            .bring_to_gpu(table)
            .and_then(|()| (self.lookahead).forward(&mut self.gpu, upcoming, step, &mut out));
        if done.is_err() {
            out.live.fill(f32::NAN);
        }
    }

    fn backward(&mut self, _: &mut WeightTable, rows: &[u32], changes: &[f32]) {
        for (&row, changes) in rows.iter().zip(changes.chunks_exact(self.outputs)) {
            self.gpu.add_row(row, changes.iter().copied());
        }
    }

    fn step(&mut self, table: &mut WeightTable, step: &Step, rows: usize, change_sums: &[f64]) {
        if self.bring_to_gpu(table).is_ok() && self.lookahead.reset(&mut self.gpu).is_ok() {
            self.gpu.step(step, rows, change_sums);
            self.newer = LastWriter::Gpu;
        }
    }

    fn recondition(&mut self, table: &mut WeightTable, curvature: &Curvature<'_>) {
        self.host.recondition(table, curvature);
    }

    fn products(&self, table: &WeightTable, first: u32, second: u32) -> Products {
        self.host.products(table, first, second)
    }

    /// The GPU holds only copies of what the host has between epochs.
    fn visit(&mut self, table: &WeightTable, state: &mut StateVisitor<'_>) {
        let Self {
            host,
            name: _,
            outputs: _,
            newer: _,
            lookahead: _,
            gpu: _,
        } = self;
        host.visit(table, state);
    }
}
