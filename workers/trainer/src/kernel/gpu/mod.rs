//! The kernels for `--device gpu`: forward, backward and step as compute shaders.
//!
//! Within an epoch the data and the weights stay on the GPU. Between epochs the weights visit the
//! table of a CPU kernel, which takes the snapshots and chooses the centres and scales.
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
use super::weight_table::Table;
use super::{Curvature, Kernel, Partials, Products, Weights};
use crate::Error;
use crate::archive::Visitor;
use crate::batching::Plan;
use context::Context;
use device_state::Resident;
use lookahead::Lookahead;
pub(crate) use operator::GpuOperator;
use shaders::Storage;

/// This keeps two rows of partials, and the workgroups over the outputs, within any GPU's limits.
const MAX_OUTPUTS: usize = 1 << 16;

fn check_outputs(context: &Context, outputs: usize) -> Result<(), Error> {
    if outputs > MAX_OUTPUTS {
        return Err(context.error(&format!(
            "takes at most {MAX_OUTPUTS} classes, not {outputs}; give --device cpu"
        )));
    }
    Ok(())
}

/// Whether a GPU can be opened, and what its user should know.
pub(crate) fn probe() -> Result<Option<String>, Error> {
    Ok(adapter::caveat(&Context::open(0)?.info))
}

/// Which side has changed the weights since the last copy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Newer {
    Host,
    Gpu,
    Neither,
}

pub(crate) struct GpuKernel<'a> {
    name: String,
    host: Box<dyn Kernel<Weights = Table> + 'a>,
    outputs: usize,
    newer: Newer,
    lookahead: Lookahead,
    gpu: Resident,
}

impl<'a> GpuKernel<'a> {
    /// `seat` is this rank's number among those on its host that use a GPU.
    pub(crate) fn new(
        seat: usize,
        isa: Isa,
        matrix: &'a Matrix,
        outputs: usize,
        plan: &Plan,
    ) -> Result<Self, Error> {
        let context = Context::open(seat)?;
        match adapter::caveat(&context.info) {
            Some(caveat) if seat == 0 => tracing::warn!("{caveat}"),
            Some(_) => {}
            None => tracing::info!("computing on the GPU {:?}", context.info.name),
        }
        Self::on(context, isa, matrix, outputs, plan)
    }

    fn on(
        context: Context,
        isa: Isa,
        matrix: &'a Matrix,
        outputs: usize,
        plan: &Plan,
    ) -> Result<Self, Error> {
        check_outputs(&context, outputs)?;
        let (name, host, panels, storage): (String, Box<dyn Kernel<Weights = Table>>, _, _);
        match matrix {
            Matrix::Dense(dense) => {
                panels = panel::dense(&context, dense, outputs)?;
                host = Box::new(DenseKernel::new(isa, dense, outputs)?);
                (name, storage) = ("dense".into(), Storage::Dense { bits: 32 });
            }
            Matrix::Sparse(sparse) => {
                let kernel = SparseKernel::new(isa, sparse, outputs, plan.batch)?;
                panels = panel::sparse(&context, &kernel.rows, sparse.rows(), &kernel.table)?;
                host = Box::new(kernel);
                let centres_row = sparse.rows() as u32;
                (name, storage) = ("sparse".into(), Storage::Sparse { centres_row });
            }
            Matrix::Packed(packed) => {
                panels = panel::packed(&context, packed, outputs)?;
                host = Box::new(PackedKernel::new(isa, packed, outputs)?);
                let bits = packed.width();
                (name, storage) = (format!("packed{}", packed.bits()), Storage::Dense { bits });
            }
        }
        let gpu = Resident::new(context, panels, storage, outputs, plan.batch)?;
        gpu.context.check()?;
        Ok(Self {
            name: name + "-gpu",
            host,
            outputs,
            newer: Newer::Host,
            lookahead: Lookahead::new(plan),
            gpu,
        })
    }

    fn bring_to_gpu(&mut self) -> Result<(), Error> {
        self.gpu.context.check()?;
        if self.newer == Newer::Host {
            self.newer = Newer::Neither;
            self.gpu.upload(self.host.weights())?;
        }
        Ok(())
    }

    fn bring_to_host(&mut self) -> Result<(), Error> {
        let newer = std::mem::replace(&mut self.newer, Newer::Host);
        self.lookahead.reset(&mut self.gpu)?;
        if newer == Newer::Gpu {
            self.gpu.download(self.host.weights())?;
        }
        Ok(())
    }
}

// The errors that are dropped here stay with the context, for `check`.
impl Kernel for GpuKernel<'_> {
    type Weights = Table;

    fn name(&self) -> String {
        self.name.clone()
    }

    fn state_bytes(&self) -> usize {
        self.host.state_bytes()
    }

    fn check(&self) -> Result<(), Error> {
        self.gpu.context.check()
    }

    fn weights(&mut self) -> &mut Table {
        let _ = self.bring_to_host();
        self.host.weights()
    }

    fn forward(&mut self, upcoming: &[u32], step: &Step, mut out: Partials<'_>) {
        let done = self
            .bring_to_gpu()
            .and_then(|()| (self.lookahead).forward(&mut self.gpu, upcoming, step, &mut out));
        if done.is_err() {
            out.live.fill(f32::NAN);
        }
    }

    fn backward(&mut self, rows: &[u32], changes: &[f32]) {
        for (&row, changes) in rows.iter().zip(changes.chunks_exact(self.outputs)) {
            self.gpu.add_row(row, changes.iter().copied());
        }
    }

    fn step(&mut self, step: &Step, rows: usize, change_sums: &[f64]) {
        if self.bring_to_gpu().is_ok() && self.lookahead.reset(&mut self.gpu).is_ok() {
            self.gpu.step(step, rows, change_sums);
            self.newer = Newer::Gpu;
        }
    }

    fn recondition(&mut self, curvature: &Curvature<'_>) {
        let _ = self.bring_to_host();
        self.host.recondition(curvature);
    }

    fn products(&self, first: u32, second: u32) -> Products {
        self.host.products(first, second)
    }

    /// The GPU holds only copies of what the host has between epochs.
    fn visit(&mut self, state: &mut Visitor<'_>) {
        let Self {
            host,
            name: _,
            outputs: _,
            newer: _,
            lookahead: _,
            gpu: _,
        } = self;
        host.visit(state);
    }
}
