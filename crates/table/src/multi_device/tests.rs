use truenear_core::{Metric, Storage};
use truenear_device::{DeviceChoice, DeviceConfig, Tuning};

use super::*;
use crate::{Device, Search};

const ROWS: u32 = 1000;

#[test]
fn keys_name_their_own_rows_and_order_ties_across_devices() {
    // Segments of 128 rows, so that the devices take several turns each.
    let tuning = Tuning { segment_bytes: Some(1), ..Tuning::default() };
    let config = DeviceConfig { memory_bytes: Some(1 << 20), tuning, ..DeviceConfig::default() };
    let devices = Devices::new([0; 2].map(|_| Device::open(DeviceChoice::Cpu, &config).unwrap())).unwrap();
    let mut table = MultiDeviceTable::new(&devices, DenseField::new(2, Metric::Dot, Storage::F32));
    // Labels descend, so that only the keys give the order of writing. A row's second component is its label.
    let (mut by_label, mut written) = (Paged::default(), Vec::new());
    for label in (0..ROWS).rev() {
        let key = table.append(&Matrix::from_f32(2, vec![1.0, label as f32]).unwrap(), &[label]).unwrap();
        by_label.set(label as usize, key);
        written.push((key, label));
        // Compaction leaves short segments behind, which later take keys that do not follow their last.
        if label % 3 == 0 || (400..700).contains(&label) {
            table.remove(key);
        }
        while label % 50 == 0 && table.compact_step(true).unwrap() {}
    }
    let view = table.view(&by_label);
    assert!(view.tables().all(|table| table.live_rows() > 0));
    let mut live = Vec::new();
    for (key, label) in written {
        assert_eq!(view.row(key).is_none(), label % 3 == 0 || (400..700).contains(&label), "{label}");
        let Some(row) = view.row(key) else { continue };
        assert_eq!(view.gather(vec![row], None).unwrap().wait().unwrap().values, [1.0, label as f32]);
        live.push(label);
    }
    assert_eq!([0, u64::from(ROWS) + 1].map(|key| view.row(RowKey(key))), [None; 2]);
    let all_tie = Search::nearest(Matrix::from_f32(2, vec![1.0, 0.0]).unwrap(), ROWS);
    let found = view.search(all_tie).unwrap().wait().unwrap();
    assert_eq!(found.get(0).unwrap().iter().map(|hit| hit.label).collect::<Vec<_>>(), live);
}
