//! Which device to use, and how.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A device as the user names it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum DeviceChoice {
    /// The best device that works.
    #[default]
    Auto,
    Cpu,
    Cuda(u32),
    Hip(u32),
    /// A Vulkan or Metal adapter. They are numbered best first.
    Wgpu(u32),
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Hip(ordinal) => write!(f, "hip:{ordinal}"),
            Self::Wgpu(ordinal) => write!(f, "wgpu:{ordinal}"),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbered = text.split_once(':').and_then(|(kind, ordinal)| Some((kind, ordinal.parse().ok()?)));
        match (text, numbered) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            (_, Some(("cuda", ordinal))) => Ok(Self::Cuda(ordinal)),
            (_, Some(("hip", ordinal))) => Ok(Self::Hip(ordinal)),
            (_, Some(("wgpu", ordinal))) => Ok(Self::Wgpu(ordinal)),
            _ => Err(format!("{text:?} is not a device; use auto, cpu, cuda:N, hip:N or wgpu:N")),
        }
    }
}

#[derive(Debug, Clone)]
pub struct DeviceConfig {
    /// The most memory to take. By default, 90% of what a GPU has free, or 75% of the host's.
    pub memory_bytes: Option<u64>,
    /// The most host memory for rows that cards have no room for, over all that are selected together. By default,
    /// half of the host's, or an eighth if the CPU is selected too. With none, a full card refuses rows.
    pub host_memory_bytes: Option<u64>,
    /// The size of a card's cache of rows whose vectors are in host memory. By default it has all spare memory.
    pub row_cache_bytes: Option<u64>,
    /// A field that goes unread for this long gives its memory on a card to those that are read.
    pub idle_after: Duration,
    /// Queries and bags waiting or running. An empty queue takes a request of any size.
    pub queue_queries_max: usize,
    pub queue_bytes_max: usize,
    /// A request is refused if, at the device's recent pace, it would wait longer than this.
    pub queue_wait_max: Option<Duration>,
    pub tuning: Tuning,
}

impl Default for DeviceConfig {
    fn default() -> Self {
        Self {
            memory_bytes: None,
            host_memory_bytes: None,
            row_cache_bytes: None,
            idle_after: Duration::from_secs(30),
            queue_queries_max: 1 << 18,
            queue_bytes_max: 512 << 20,
            queue_wait_max: None,
            tuning: Tuning::default(),
        }
    }
}

/// Forces paths that would otherwise be chosen by size or by card. No setting changes a result.
#[derive(Debug, Clone, Default)]
pub struct Tuning {
    /// The size of a full segment. By default it follows the memory budget.
    pub segment_bytes: Option<u64>,
    pub scan: Option<ScanKernel>,
    /// Tiles of rows that rocBLAS multiplies at once.
    pub strip_tiles_max: Option<u32>,
    /// Size grids as if the card had this many.
    pub multiprocessors: Option<u32>,
    /// What the CPU scans with. A processor that lacks them cannot be opened.
    pub instructions: Option<Instructions>,
    /// Use the kernels built for the oldest supported cards.
    pub oldest_kernels: bool,
    /// Run the quantised scan even when so few rows qualify that scoring them all is quicker.
    pub always_scan: bool,
    /// Keep vectors in host memory even when the card has room for them.
    pub always_split: bool,
    /// Survivors that one query may have before it takes the full-precision scan.
    pub survivors_max: Option<u32>,
    /// Whether searches start with a first pass. By default they do while that pays. If it is forced, small tables
    /// have axes too, and batches take each width in turn.
    pub first_pass: Option<bool>,
    /// Whether rows are sealed in cells unasked, and how. By default they are where that pays.
    pub cells: Option<ForcedCells>,
    pub wgpu: WgpuTuning,
}

/// Unless they are off, even small tables have cells, and every search goes by them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ForcedCells {
    Off,
    /// Rows are coded relative to the table's centre.
    Plain,
    /// Rows are coded relative to their cell's centroid, on a back end that can.
    Centred,
}

/// Makes a wgpu adapter act as a poorer one would.
#[derive(Debug, Clone, Default)]
pub struct WgpuTuning {
    pub without_f16: bool,
    pub without_subgroups: bool,
    /// At least 16 MiB.
    pub binding_bytes_max: Option<u64>,
    /// Workgroups in one dispatch.
    pub dispatch_groups_max: Option<u32>,
    /// Give a software adapter the workgroups and loops meant for cards.
    pub hardware_shapes: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScanKernel {
    Dp4a,
    /// Tensor cores, as every card has them.
    Mma,
    /// Hopper's tensor cores.
    Wgmma,
    /// AMD's matrix library.
    Rocblas,
}

/// The instructions with which a CPU multiplies int8 codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Instructions {
    Avx512Vnni,
    AvxVnni,
    Avx2,
    NeonDotprod,
    Neon,
    Portable,
}

impl Instructions {
    /// Best first.
    pub const ALL: [Self; 6] =
        [Self::Avx512Vnni, Self::AvxVnni, Self::Avx2, Self::NeonDotprod, Self::Neon, Self::Portable];
}

impl fmt::Display for Instructions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avx512Vnni => "avx512_vnni",
            Self::AvxVnni => "avx_vnni",
            Self::Avx2 => "avx2",
            Self::NeonDotprod => "neon_dotprod",
            Self::Neon => "neon",
            Self::Portable => "portable",
        })
    }
}
