//! What kind of card a context is on.

use truenear_device::{Backing, Result};

use super::api::VendorCalls;
use super::rocm::Rocm;
use super::{Context, api};

pub(crate) struct Card {
    pub model: Model,
    pub multiprocessors: u32,
    pub backing: Backing,
    pub bandwidth_bytes_per_s: Option<f64>,
}

pub(crate) enum Model {
    /// The capability is in tenths, as in `sm_90`.
    Nvidia { capability: u32 },
    /// The target is an architecture and its modes, as in `gfx942:sramecc+:xnack-`.
    Amd { rocm: &'static Rocm, target: String, wavefront_lanes: u32 },
}

/// A target without its modes.
pub(crate) fn architecture(target: &str) -> &str {
    target.split_once(':').map_or(target, |(architecture, _)| architecture)
}

impl Card {
    /// A low estimate. Only cards that are sold for scientific work do more than two a clock in a multiprocessor.
    pub fn float64_products_per_s(&self) -> f64 {
        const CLOCK_HZ: f64 = 1.2e9;
        let in_a_clock = match &self.model {
            Model::Nvidia { capability: 90 | 100 } => 64,
            Model::Nvidia { capability: 80 } => 32,
            Model::Amd { target, .. } if target.starts_with("gfx9") => 32,
            _ => 2,
        };
        f64::from(self.multiprocessors * in_a_clock) * CLOCK_HZ
    }

    pub fn read(context: &Context) -> Result<Self> {
        let attribute = |attribute| context.attribute(attribute);
        if let VendorCalls::Hip(hip, rocm) = &context.api.vendor {
            let (target, wavefront_lanes) = (context.hip_target(hip)?, attribute(api::HIP_WAVEFRONT_LANES)?);
            return Ok(Self {
                model: Model::Amd { rocm, target, wavefront_lanes },
                multiprocessors: attribute(api::HIP_MULTIPROCESSORS)?,
                backing: if attribute(api::HIP_INTEGRATED)? == 1 { Backing::Host } else { Backing::Own },
                // The transfers in a tick of AMD's memory clock depend on the kind of memory, which HIP does not give.
                bandwidth_bytes_per_s: None,
            });
        }
        let capability = 10 * attribute(api::CUDA_CAPABILITY_MAJOR)? + attribute(api::CUDA_CAPABILITY_MINOR)?;
        // Memory moves data on both edges of its clock.
        let transfers_per_s = 2e3 * f64::from(attribute(api::CUDA_MEMORY_CLOCK_KHZ).unwrap_or(0));
        let bandwidth = transfers_per_s * f64::from(attribute(api::CUDA_MEMORY_BUS_BITS)? / 8);
        // Drivers before CUDA 12.2 do not know the NUMA attributes.
        let backing = match (attribute(api::CUDA_INTEGRATED)?, attribute(api::CUDA_NUMA_CONFIG)) {
            (1, _) => Backing::Host,
            (_, Ok(1)) => Backing::NumaNode(attribute(api::CUDA_NUMA_ID)?),
            _ => Backing::Own,
        };
        Ok(Self {
            model: Model::Nvidia { capability },
            backing,
            multiprocessors: attribute(api::CUDA_MULTIPROCESSORS)?,
            bandwidth_bytes_per_s: (bandwidth > 0.0).then_some(bandwidth),
        })
    }
}
