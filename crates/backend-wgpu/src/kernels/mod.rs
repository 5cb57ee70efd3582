//! Puts kernels together from `kernels/wgsl/`, compiles each on its first use, and keeps it.

pub(crate) mod params;

use std::collections::HashMap;

use truenear_device::{Op, Result};
use wgpu::{BindGroupLayout, BindingType, BufferBindingType, ComputePipeline};

use self::params::{COUNT_WORDS, Shared};
use crate::context::{Capabilities, Context};

/// Room for the parameters of one dispatch. No device aligns them more coarsely.
pub(crate) const JOB_BYTES: usize = 256;
/// Threads in a workgroup, where a kernel gives no choice.
pub(crate) const THREADS: u32 = 256;
/// Threads in a workgroup made of teams. The widest team fills it, and it covers no more than a tile.
pub(crate) const TEAM_THREADS: u32 = 128;

/// The most turns that all the loops of one invocation may make together. See `kernels/wgsl/common/common.wgsl`.
pub(crate) const LOOP_TURNS_MAX: u32 = 60_000;

macro_rules! wgsl {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../kernels/wgsl/", $name, ".wgsl"))),*)
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    Prepare,
    List,
    ProjectQueries,
    Recentre,
    Scan { queries: u32, is_narrow: bool, is_by_cells: bool },
    Threshold { threads: u32 },
    Score { threads: u32 },
    Verify { threads: u32 },
    TopK { threads: u32 },
    Merge,
    ScanPoints,
    ScorePoints,
    Leaves,
    Combine { depth: u32 },
    Exclude,
    Encode,
    Project,
    Repack,
    Gather,
    Scatter,
    Pool,
    CheckF16,
}

impl Kernel {
    pub fn threads(self) -> u32 {
        match self {
            Self::Threshold { threads }
            | Self::Score { threads }
            | Self::Verify { threads }
            | Self::TopK { threads } => threads,
            Self::Prepare
            | Self::ProjectQueries
            | Self::Recentre
            | Self::Encode
            | Self::Project
            | Self::ScorePoints => TEAM_THREADS,
            Self::Scan { queries: ..8, .. } | Self::List | Self::ScanPoints => 64,
            _ => THREADS,
        }
    }

    pub fn has_sink(self) -> bool {
        matches!(
            self,
            Self::Encode | Self::Project | Self::Repack | Self::Scatter | Self::Scan { is_narrow: true, .. }
        )
    }

    fn source(self, capabilities: &Capabilities) -> String {
        let pick = |is_on, with, without| if is_on { with } else { without };
        let has_f16 =
            capabilities.f16 && matches!(self, Self::Score { .. } | Self::ScorePoints | Self::CheckF16);
        let halves = pick(has_f16, wgsl!("features/f16"), wgsl!("features/no_f16"));
        let team = pick(
            capabilities.subgroups,
            wgsl!("features/subgroups", "common/team"),
            wgsl!("features/no_subgroups", "common/team"),
        );
        let search = || {
            params::Search::declared_as("Task")
                + &params::QuerySpec::record()
                + wgsl!("rows/bound", "search/scratch")
        };
        let masks = || params::Masks::declared_as("Task") + &params::Mask::record() + &op_names();
        let own = match self {
            Self::Prepare => search() + team + wgsl!("rows/quantise", "search/query", "search/prepare"),
            Self::ProjectQueries => search() + team + wgsl!("rows/axes", "search/project"),
            Self::Recentre => search() + team + wgsl!("rows/quantise", "search/query", "search/recentre"),
            Self::List => search() + wgsl!("search/list"),
            Self::Scan { queries, is_narrow, is_by_cells } => {
                let reads_ahead = queries < 8 && !capabilities.software_shapes;
                let shape = format!("const QUERIES = {queries}u;\nconst READS_AHEAD = {reads_ahead};\n");
                search()
                    + &shape
                    + &params::CellRange::record()
                    + pick(is_by_cells, wgsl!("search/by_cells"), wgsl!("search/every_tile"))
                    + pick(is_narrow, wgsl!("search/narrow_codes"), wgsl!("search/full_codes"))
                    + wgsl!("search/scan")
            }
            Self::Threshold { .. } => search() + wgsl!("common/select", "search/threshold"),
            Self::Score { .. } => {
                search()
                    + team
                    + halves
                    + wgsl!("rows/vectors", "common/select", "search/exact", "search/score")
            }
            Self::Verify { .. } => search() + wgsl!("common/select", "search/verify"),
            Self::TopK { .. } => search() + wgsl!("common/select", "search/top_k"),
            Self::Merge => search() + wgsl!("search/merge"),
            Self::ScanPoints => search() + &params::MultiQuery::record() + wgsl!("multi/scan"),
            Self::ScorePoints => {
                search()
                    + &params::MultiPiece::declared_as("MultiPiece")
                    + team
                    + halves
                    + wgsl!("rows/vectors", "common/select", "search/exact", "multi/score")
            }
            Self::Leaves => masks() + &params::Leaf::record() + wgsl!("masks/leaves"),
            Self::Combine { depth } => {
                masks()
                    + &params::Instruction::record()
                    + &format!("const DEPTH = {depth}u;\n")
                    + wgsl!("masks/combine")
            }
            Self::Exclude => masks() + wgsl!("masks/exclude"),
            Self::Encode => {
                params::Encode::declared_as("Task")
                    + team
                    + halves
                    + wgsl!("rows/vectors", "rows/bound", "rows/quantise", "rows/encode")
            }
            Self::Project => {
                params::Project::declared_as("Task") + team + wgsl!("rows/bound", "rows/axes", "rows/project")
            }
            Self::Repack => params::Repack::declared_as("Task") + wgsl!("rows/repack"),
            Self::Gather => params::Gather::declared_as("Task") + wgsl!("rows/gather"),
            Self::Scatter => params::Scatter::declared_as("Task") + wgsl!("rows/scatter"),
            Self::Pool => params::Pool::declared_as("Task") + wgsl!("rows/pool"),
            Self::CheckF16 => params::Check::declared_as("Task") + halves + wgsl!("features/check_f16"),
        };
        format!(
            "{}const THREADS = {}u;\nconst COUNT_WORDS = {COUNT_WORDS}u;\n{}struct Job {{ frame: Frame, @align(16) task: Task }}\n{}{own}",
            pick(has_f16, "enable f16;\n", ""),
            self.threads(),
            params::Frame::declared_as("Frame"),
            wgsl!("common/common", "common/int8"),
        )
    }
}

fn op_names() -> String {
    Op::NAMED.map(|(name, op)| format!("const {name} = {}u;\n", op as u32)).concat()
}

pub(crate) struct Kernels {
    /// Group 0: the argument buffer and the scratch arrays.
    pub workspace: BindGroupLayout,
    /// Group 1: a dispatch's parameters, and a buffer to read, as quads and as halves.
    pub source: BindGroupLayout,
    /// Group 2: a segment or a slab to write, or a segment's narrow codes.
    pub sink: BindGroupLayout,
    compiled: HashMap<Kernel, ComputePipeline>,
}

impl Kernels {
    pub fn new(context: &Context) -> Self {
        let buffer =
            |ty, has_dynamic_offset| BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None };
        let [read, write] =
            [true, false].map(|read_only| buffer(BufferBindingType::Storage { read_only }, false));
        let layout = |types: &[BindingType]| {
            let visibility = wgpu::ShaderStages::COMPUTE;
            let entry = |(&ty, binding)| wgpu::BindGroupLayoutEntry { binding, visibility, ty, count: None };
            let entries: Vec<_> = types.iter().zip(0..).map(entry).collect();
            context
                .device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        };
        Self {
            workspace: layout(&[read, write, write, write]),
            source: layout(&[buffer(BufferBindingType::Uniform, true), read, read]),
            sink: layout(&[write]),
            compiled: HashMap::new(),
        }
    }

    pub fn get(&mut self, context: &Context, kernel: Kernel) -> Result<&ComputePipeline> {
        if !self.compiled.contains_key(&kernel) {
            let pipeline = self.compile(context, kernel);
            context.check()?;
            self.compiled.insert(kernel, pipeline);
        }
        Ok(&self.compiled[&kernel])
    }

    fn compile(&self, context: &Context, kernel: Kernel) -> ComputePipeline {
        let (device, name) = (&context.device, format!("{kernel:?}"));
        let label = Some(name.as_str());
        let source = wgpu::ShaderSource::Wgsl(kernel.source(&context.capabilities).into());
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: every loop in these kernels ends. All other checks stay on.
        let module = unsafe {
            device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
        };
        let groups = [Some(&self.workspace), Some(&self.source), Some(&self.sink)];
        let bind_group_layouts = &groups[..if kernel.has_sink() { 3 } else { 2 }];
        let layout = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts, immediate_size: 0 };
        device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layout)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        })
    }
}
