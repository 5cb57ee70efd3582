//! Runs a map's descent: on the card if that can be done, and else on the host.

use std::time::Instant;

use truenear_map::{CpuDescent, Descent, Gpu, GpuDescent, Place, Problem, STEPS};
use truenear_table::{Device, DeviceChoice};

use super::{DESCENDING, Mapping};
use crate::{EngineError, Result};

impl Mapping<'_> {
    /// The places, and where they were found. `gpu` is the card of `device`, whose budget it draws on.
    pub(super) fn descend(
        self,
        problem: &Problem,
        gpu: Option<&Gpu>,
        device: &Device,
    ) -> Result<(Vec<Place>, DeviceChoice)> {
        if let Some(gpu) = gpu.filter(|_| problem.has_pairs()) {
            let on_card = || {
                let _memory = device.reserve(GpuDescent::bytes(problem))?;
                self.take_steps(GpuDescent::new(gpu, problem)?)
            };
            let outcome = on_card();
            gpu.trim();
            match outcome {
                Ok(places) => return Ok((places, gpu.id())),
                Err(EngineError::JobCancelled) => return Err(EngineError::JobCancelled),
                Err(error) => tracing::warn!(%error, "a map is laid out on the CPU instead"),
            }
        }
        Ok((self.take_steps(CpuDescent::new(problem))?, DeviceChoice::Cpu))
    }

    fn take_steps(self, mut descent: impl Descent) -> Result<Vec<Place>> {
        self.pacer(DESCENDING).in_turns(STEPS, 1..STEPS, |steps| {
            let started = Instant::now();
            Ok(descent.take(steps).map(|()| started.elapsed())?)
        })?;
        centred(descent.places()?)
    }
}

fn centred(mut places: Vec<Place>) -> Result<Vec<Place>> {
    for axis in 0..2 {
        let sum = places.iter().map(|place| f64::from(place[axis])).sum::<f64>();
        if !sum.is_finite() {
            return Err(EngineError::Internal("a map's descent gave places that are not finite"));
        }
        let mean = (sum / places.len() as f64) as f32;
        places.iter_mut().for_each(|place| place[axis] -= mean);
    }
    Ok(places)
}
