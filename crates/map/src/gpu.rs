//! The descent on a card. Places, pairs and Adam's state stay there until the one download.

use std::ops::Range;

use bytemuck::cast_slice;
use truenear_backend_wgpu::Compute;
use truenear_backend_wgpu::wgpu::{self, BindGroup, Buffer, BufferBindingType, BufferUsages};
use truenear_device::{DeviceChoice, DeviceError, DeviceInfo};

use crate::graph::Graph;
use crate::schedule::{STEPS, Step};
use crate::{Descent, Place, Problem};

type Result<T> = std::result::Result<T, DeviceError>;

/// The kernel's workgroup size.
const THREADS: usize = 64;
/// From one step's numbers to the next. No device aligns them more coarsely.
const STEP_BYTES: usize = 256;

/// An open card, with the kernel compiled. Descents may share it.
pub struct Gpu {
    compute: Compute,
    layout: wgpu::BindGroupLayout,
    pipeline: wgpu::ComputePipeline,
}

impl Gpu {
    /// Opens the card that `device` is, whichever back end searches on it.
    pub(crate) fn beside(device: &DeviceInfo) -> Result<Self> {
        Self::new(Compute::beside(device)?)
    }

    pub(crate) fn new(compute: Compute) -> Result<Self> {
        let [read, write] = [true, false].map(|read_only| BufferBindingType::Storage { read_only });
        let types = [BufferBindingType::Uniform, BufferBindingType::Uniform, read, read, read, write, write];
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None },
            count: None,
        };
        let (device, label) = (compute.device(), Some("map"));
        let entries: Vec<_> = types.into_iter().zip(0..).map(entry).collect();
        let layout =
            device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let groups =
            wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let source = wgpu::ShaderSource::Wgsl(include_str!("../../../kernels/wgsl/map.wgsl").into());
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&groups)),
            module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
            entry_point: Some("main"),
            compilation_options: Default::default(),
            cache: None,
        });
        compute.health().map(|()| Self { compute, layout, pipeline })
    }

    pub fn id(&self) -> DeviceChoice {
        self.compute.id()
    }

    /// Frees the memory of descents that were dropped.
    pub fn trim(&self) {
        self.compute.trim();
    }

    /// Fails from its first fault on.
    pub(crate) fn health(&self) -> Result<()> {
        self.compute.health()
    }
}

pub struct GpuDescent<'a> {
    gpu: &'a Gpu,
    /// A step reads one and writes the other.
    places: [Buffer; 2],
    current: usize,
    #[cfg(test)]
    moments: Buffer,
    shards: Vec<Shard>,
}

/// As many points as one dispatch and one buffer of partners can take.
struct Shard {
    workgroups: u32,
    /// By the buffer of places that is read.
    groups: [BindGroup; 2],
}

impl<'a> GpuDescent<'a> {
    /// The device memory that it takes, with room for transfers.
    pub fn bytes(Problem { graph, start }: &Problem) -> u64 {
        let (pairs, places) =
            (size_of_val(&graph.starts[..]) + size_of_val(&graph.partners[..]), size_of_val(&start[..]));
        let held = pairs + 4 * places + STEPS * STEP_BYTES;
        (held + held.min(Compute::UPLOAD_BYTES_MAX).max(places)) as u64
    }

    /// The problem must have pairs.
    pub fn new(gpu: &'a Gpu, Problem { graph, start }: &Problem) -> Result<Self> {
        let Gpu { compute, layout, .. } = gpu;
        let storage = |bytes: &[u8]| compute.upload(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let mut steps = vec![0; STEPS * STEP_BYTES];
        for (step, bytes) in steps.chunks_mut(STEP_BYTES).enumerate() {
            bytes[..size_of::<Step>()].copy_from_slice(bytemuck::bytes_of(&Step::new(step)));
        }
        let steps = compute.upload(&steps, BufferUsages::UNIFORM)?;
        let starts = storage(cast_slice(&graph.starts))?;
        let places = [storage(cast_slice(start))?, storage(cast_slice(start))?];
        let moments = storage(&vec![0; 2 * size_of_val(&start[..])])?;

        let shard = |points: Range<usize>| {
            let span = graph.span(points.clone());
            let bounds = [points.start, points.end, span.start, 0].map(|bound| bound as u32);
            let bounds = compute.upload(cast_slice(&bounds), BufferUsages::UNIFORM)?;
            let partners = storage(cast_slice(&graph.partners[span]))?;
            let group = |from: usize| {
                let size = wgpu::BufferSize::new(size_of::<Step>() as u64);
                let step =
                    wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &steps, offset: 0, size });
                let whole = [&bounds, &starts, &partners, &places[from], &places[1 - from], &moments];
                let resources = [step].into_iter().chain(whole.map(Buffer::as_entire_binding));
                let entries: Vec<_> = resources
                    .zip(0..)
                    .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
                    .collect();
                compute.device().create_bind_group(&wgpu::BindGroupDescriptor {
                    label: None,
                    layout,
                    entries: &entries,
                })
            };
            Ok(Shard { workgroups: points.len().div_ceil(THREADS) as u32, groups: [0, 1].map(group) })
        };
        let limits = compute.device().limits();
        let points_max = limits.max_compute_workgroups_per_dimension as usize * THREADS;
        let partners_max = limits.max_storage_buffer_binding_size as usize / size_of::<u32>();
        let shards = divide(graph, 0..start.len(), points_max, partners_max);
        let shards = shards.into_iter().map(shard).collect::<Result<_>>()?;
        compute.health().map(|()| Self {
            gpu,
            places,
            current: 0,
            #[cfg(test)]
            moments,
            shards,
        })
    }

    #[cfg(test)]
    pub(crate) fn moments(&self) -> Result<Vec<[[f32; 2]; 2]>> {
        self.gpu.compute.download(&self.moments)
    }
}

/// Halves `points` until each part fits. One point always does, since its lists are bounded.
fn divide(graph: &Graph, points: Range<usize>, points_max: usize, partners_max: usize) -> Vec<Range<usize>> {
    if points.len() <= points_max && graph.span(points.clone()).len() <= partners_max {
        return vec![points];
    }
    let middle = points.start.midpoint(points.end);
    [points.start..middle, middle..points.end]
        .map(|half| divide(graph, half, points_max, partners_max))
        .concat()
}

impl Descent for GpuDescent<'_> {
    fn take(&mut self, steps: Range<usize>) -> Result<()> {
        let mut encoder = self.gpu.compute.device().create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.gpu.pipeline);
        for step in steps {
            for Shard { workgroups, groups } in &self.shards {
                pass.set_bind_group(0, &groups[self.current], &[(step * STEP_BYTES) as u32]);
                pass.dispatch_workgroups(*workgroups, 1, 1);
            }
            self.current = 1 - self.current;
        }
        drop(pass);
        self.gpu.compute.run(encoder)
    }

    fn places(&mut self) -> Result<Vec<Place>> {
        self.gpu.compute.download(&self.places[self.current])
    }
}
