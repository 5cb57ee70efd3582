//! Faults that the conformance suite cannot cause. These run on the best adapter, be it a software one.

use truenear_core::{DenseField, Metric, Storage};
use truenear_device::{Backend, Centre, DeviceConfig, DeviceError, Purpose, Result, RowTag};
use wgpu::BufferUsages;

use crate::Wgpu;
use crate::context::{Context, SUBMISSIONS_MAX};
use crate::job::script::Space;
use crate::job::slot::JobSlot;
use crate::rows::segment::Segment;

const FIELD: DenseField = DenseField::new(64, Metric::Dot, Storage::F32);

fn open(memory_bytes: u64) -> Wgpu {
    let config = DeviceConfig { memory_bytes: Some(memory_bytes), ..DeviceConfig::default() };
    Wgpu::open(0, &config).unwrap()
}

/// Uploads a row and waits for it.
fn write(backend: &mut Wgpu, segment: &mut Segment) -> Result<()> {
    let event = backend.upload(&mut JobSlot::default(), segment, 0, &[0; 256], &[RowTag::default()])?;
    while backend.poll(&event)?.is_none() {}
    Ok(())
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn an_error_in_wgpu_or_a_lost_device_is_reported_without_a_panic_on_wgpu() {
    let faults: [fn(&Context); 2] = [
        |context| drop(context.buffer(16, BufferUsages::MAP_READ | BufferUsages::STORAGE)),
        |context| context.device.destroy(),
    ];
    for fault in faults {
        let mut backend = open(64 << 20);
        let mut segment = backend.create_segment(FIELD, 16, Purpose::Growth).unwrap();
        write(&mut backend, &mut segment).unwrap();
        fault(&backend.heap.context);
        assert!(matches!(write(&mut backend, &mut segment), Err(DeviceError::Lost { .. })));
        assert!(matches!(backend.create_segment(FIELD, 16, Purpose::Growth), Err(DeviceError::Lost { .. })));
    }
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn a_job_too_large_for_the_budget_or_a_binding_fails_alone_on_wgpu() {
    let mut backend = open(64 << 20);
    let mut segment = backend.create_segment(FIELD, 16, Purpose::Growth).unwrap();
    for quads in [5 << 20, 1 << 40] {
        let refused = backend.launch(&mut JobSlot::default(), |_, script| {
            script.take(Space::Quads, quads);
            Ok(())
        });
        assert!(matches!(refused, Err(DeviceError::MemoryFull { .. })));
        write(&mut backend, &mut segment).unwrap();
    }
}

#[test]
#[ignore = "needs a wgpu adapter; scripts/test runs it where there is one"]
fn coding_cannot_queue_without_limit_on_wgpu() {
    let mut backend = open(64 << 20);
    let mut segment = backend.create_segment(FIELD, 4096, Purpose::Growth).unwrap();
    for _ in 0..3 * SUBMISSIONS_MAX {
        backend.encode(&mut segment, 0..4096, &Centre::default()).unwrap();
        let context = &backend.heap.context;
        assert!(context.has_finished(context.submitted.saturating_sub(SUBMISSIONS_MAX)));
    }
}
