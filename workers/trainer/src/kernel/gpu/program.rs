//! Compiles WGSL whose bindings are all storage buffers, and dispatches its entry points.

use wgpu::{BindGroup, BindGroupLayout, Buffer, ComputePass, ComputePipeline};
use zerocopy::{Immutable, IntoBytes};

use super::context::GpuContext;

pub(super) struct Program {
    pub layout: BindGroupLayout,
    device: wgpu::Device,
    module: wgpu::ShaderModule,
    pipeline_layout: wgpu::PipelineLayout,
}

impl Program {
    /// `read_only` has an entry for each binding, and a dispatch takes a `DispatchArgs`. The
    /// context hears of any error.
    pub(super) fn compile<DispatchArgs>(
        context: &GpuContext,
        constants: &[(&str, usize)],
        source: &str,
        read_only: &[bool],
    ) -> Self {
        let device = context.device.clone();
        let constant = |(name, value): &(&str, usize)| format!("const {name} = {value}u;\n");
        let source = source.to_owned() + &constants.iter().map(constant).collect::<String>();
        let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        });
        let entry = |(binding, &read_only)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &(0..).zip(read_only).map(entry).collect::<Vec<_>>(),
        });
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&layout)],
            immediate_size: size_of::<DispatchArgs>() as u32,
        });
        Self {
            layout,
            device,
            module,
            pipeline_layout,
        }
    }

    pub(super) fn pipeline(&self, entry_point: &str) -> ComputePipeline {
        let descriptor = wgpu::ComputePipelineDescriptor {
            label: Some(entry_point),
            layout: Some(&self.pipeline_layout),
            module: &self.module,
            entry_point: Some(entry_point),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                // Every shader writes its tiles before it reads them.
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        };
        self.device.create_compute_pipeline(&descriptor)
    }
}

/// Binds buffers in the order in which the shaders declare them.
pub(super) fn bind<'a>(
    context: &GpuContext,
    layout: &BindGroupLayout,
    buffers: impl Iterator<Item = &'a Buffer>,
) -> BindGroup {
    let entry = |(binding, buffer): (u32, &'a Buffer)| wgpu::BindGroupEntry {
        binding,
        resource: buffer.as_entire_binding(),
    };
    let descriptor = wgpu::BindGroupDescriptor {
        label: None,
        layout,
        entries: &(0..).zip(buffers).map(entry).collect::<Vec<_>>(),
    };
    context.device.create_bind_group(&descriptor)
}

pub(super) fn dispatch(
    pass: &mut ComputePass<'_>,
    pipeline: &ComputePipeline,
    call: impl IntoBytes + Immutable,
    workgroups: [usize; 3],
) {
    let [x, y, z] = workgroups.map(|count| count as u32);
    pass.set_pipeline(pipeline);
    pass.set_immediates(0, call.as_bytes());
    pass.dispatch_workgroups(x, y, z);
}
