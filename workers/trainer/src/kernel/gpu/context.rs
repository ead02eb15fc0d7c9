//! An open GPU: its buffers and transfers, and the first thing that went wrong with it.
//!
//! wgpu reports errors through callbacks. They are kept here, and every wait returns the first.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{Buffer, BufferUsages, CommandEncoder, Features};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::adapter;
use crate::Error;

/// A GPU that takes longer than this over one submission is taken to hang.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Large transfers go in pieces of this many words, so that their staging takes little memory.
const PIECE: usize = 1 << 22;

/// This keeps two rows of partials, and the workgroups over the outputs, within any GPU's limits.
const MAX_OUTPUTS: usize = 1 << 16;

/// The most bytes of a dispatch's arguments.
const MAX_ARGUMENTS: u32 = 64;

pub(super) struct GpuContext {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: wgpu::AdapterInfo,
    /// The most 32-bit words in one buffer.
    pub most_words: usize,
    pub timeout: Duration,
    fault: Arc<OnceLock<String>>,
}

impl GpuContext {
    pub(super) fn open(gpu_rank: usize) -> Result<Self, Error> {
        let adapter = adapter::find(gpu_rank)?;
        let (info, offered) = (adapter.get_info(), adapter.limits());
        // Shaders number words with 32 bits, and some drivers number bytes with 31.
        let most_bytes = (offered.max_storage_buffer_binding_size)
            .min(offered.max_buffer_size)
            .min(1 << 30);
        let request = adapter.request_device(&wgpu::DeviceDescriptor {
            required_features: Features::IMMEDIATES | (adapter.features() & Features::SHADER_F64),
            required_limits: wgpu::Limits {
                max_storage_buffer_binding_size: most_bytes,
                max_buffer_size: most_bytes,
                max_storage_buffers_per_shader_stage: 8,
                max_immediate_size: MAX_ARGUMENTS,
                ..wgpu::Limits::downlevel_defaults()
            },
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        });
        let (device, queue) = pollster::block_on(request).map_err(|error| {
            Error::Gpu(format!(
                "the GPU {:?} cannot be used: {error}; pick another with WIRESUM_GPU, \
                 or give --device cpu",
                info.name
            ))
        })?;

        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |error| {
            on_error.get_or_init(|| match error {
                wgpu::Error::OutOfMemory { .. } => OUT_OF_MEMORY.into(),
                error => format!("failed: {error}"),
            });
        }));
        device.set_device_lost_callback(move |_, message| {
            on_loss.get_or_init(|| lost(&message));
        });
        Ok(Self {
            device,
            queue,
            info,
            most_words: most_bytes as usize / 4,
            timeout: TIMEOUT,
            fault,
        })
    }

    pub(super) fn check_outputs(&self, outputs: usize) -> Result<(), Error> {
        if outputs > MAX_OUTPUTS {
            return Err(self.error(&format!(
                "takes at most {MAX_OUTPUTS} classes, not {outputs}; give --device cpu"
            )));
        }
        Ok(())
    }

    pub(super) fn has_f64(&self) -> bool {
        self.device.features().contains(Features::SHADER_F64)
    }

    /// An error about this GPU. `problem` continues a sentence that names it.
    pub(super) fn error(&self, problem: &str) -> Error {
        Error::Gpu(format!("the GPU {:?} {problem}", self.info.name))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        self.fault
            .get()
            .map_or(Ok(()), |fault| Err(self.error(fault)))
    }

    fn fail(&self, problem: String) -> Error {
        self.error(self.fault.get_or_init(|| problem))
    }

    /// A buffer of zeros for shaders.
    pub(super) fn storage(&self, words: usize) -> Result<Buffer, Error> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.buffer(words, usage)
    }

    /// A buffer for results on their way to the host.
    pub(super) fn readback(&self, words: usize) -> Result<Buffer, Error> {
        self.buffer(words, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
    }

    fn buffer(&self, words: usize, usage: BufferUsages) -> Result<Buffer, Error> {
        let buffer = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            // A binding cannot be empty.
            size: 4 * words.max(4) as u64,
            usage,
            mapped_at_creation: false,
        });
        self.check().map(|()| buffer)
    }

    pub(super) fn encoder(&self) -> CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Writes words from `at` on, before the commands of the next submission run.
    pub(super) fn write<T: IntoBytes + Immutable>(&self, buffer: &Buffer, at: usize, words: &[T]) {
        self.queue
            .write_buffer(buffer, 4 * at as u64, words.as_bytes());
    }

    /// Fills a buffer from its start.
    pub(super) fn upload(
        &self,
        buffer: &Buffer,
        words: impl Iterator<Item = u32>,
    ) -> Result<(), Error> {
        let mut piece = Vec::with_capacity(PIECE.min(buffer.size() as usize / 4));
        let mut at = 0;
        words.for_each(|word| {
            piece.push(word);
            if piece.len() == PIECE {
                if self.check().is_ok() {
                    self.write(buffer, at, &piece);
                    self.queue.submit([]);
                    // The check below reports a failure.
                    let _ = self.wait();
                }
                at += PIECE;
                piece.clear();
            }
        });
        self.write(buffer, at, &piece);
        self.check()
    }

    /// Hands each piece of a buffer to `take`, with the number of its first word.
    pub(super) fn download(
        &self,
        buffer: &Buffer,
        mut take: impl FnMut(usize, &[f32]),
    ) -> Result<(), Error> {
        let words = buffer.size() as usize / 4;
        let readback = self.readback(words.min(PIECE))?;
        for at in (0..words).step_by(PIECE) {
            let length = PIECE.min(words - at);
            self.start_reading(self.encoder(), buffer, at..at + length, &readback);
            self.finish_reading(&readback, length, |values| take(at, values))?;
        }
        Ok(())
    }

    /// Submits `commands`, followed by a copy of some words of `source` to the host.
    pub(super) fn start_reading(
        &self,
        mut commands: CommandEncoder,
        source: &Buffer,
        words: std::ops::Range<usize>,
        readback: &Buffer,
    ) {
        let (start, bytes) = (4 * words.start as u64, 4 * words.len() as u64);
        commands.copy_buffer_to_buffer(source, start, readback, 0, bytes);
        self.queue.submit([commands.finish()]);
        // If this fails, so does the reading of the range.
        readback.map_async(wgpu::MapMode::Read, ..bytes, |_| {});
    }

    pub(super) fn finish_reading<T: FromBytes + Immutable>(
        &self,
        readback: &Buffer,
        words: usize,
        take: impl FnOnce(&[T]),
    ) -> Result<(), Error> {
        self.wait()?;
        let view = readback
            .get_mapped_range(..4 * words as u64)
            .map_err(|error| self.fail(lost(&error)))?;
        take(<[T]>::ref_from_bytes(&view).map_err(|error| self.fail(lost(&error)))?);
        drop(view);
        readback.unmap();
        Ok(())
    }

    /// Waits for all that was submitted.
    pub(super) fn wait(&self) -> Result<(), Error> {
        self.check()?;
        // wgpu's own `poll` panics when the device is lost.
        let core = self.device.as_core().expect("Vulkan runs on wgpu-core");
        let waited = core.poll(wgpu::wgt::PollType::Wait {
            submission_index: None,
            timeout: Some(self.timeout),
        });
        match waited {
            Ok(_) => self.check(),
            Err(wgpu::wgc::device::WaitIdleError::Timeout) => Err(self.fail(format!(
                "has not answered for {} s; reset it, or give a smaller --batch if it is only slow",
                self.timeout.as_secs()
            ))),
            Err(error) => Err(self.fail(lost(&error))),
        }
    }
}

impl Drop for GpuContext {
    fn drop(&mut self) {
        // Dropping a queue waits for its work, with no time limit.
        if self.wait().is_err() {
            std::mem::forget(self.queue.clone());
        }
    }
}

const OUT_OF_MEMORY: &str = "has too little memory for this rank's columns; \
                             spread them over more GPUs, or give --device cpu";

fn lost(cause: &dyn std::fmt::Display) -> String {
    let cause = cause.to_string();
    let cause = if cause.is_empty() {
        "no cause given"
    } else {
        &cause
    };
    format!("was lost ({cause}); see the kernel's log for a reset or a lack of memory")
}
