//! Reads bytes as an import would.

use std::sync::Once;
use std::{fs, panic, process};

use truenear_files::{Batches, Event, Input, Plan, ReadOptions};

pub fn read(bytes: &[u8], options: ReadOptions) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    let input = Input::open(&[file.path().into()], options).unwrap();
    for event in Batches::new(input, Plan { skip_bad: true, ..Plan::default() }) {
        if let Ok(Event::Batch(batch)) = event {
            let mut values = batch.points.vectors.iter().flat_map(|field| field.matrix.to_f32());
            assert!(values.all(f32::is_finite));
        }
    }
    // The reader has now set its hook, which reports a panic while decoding as damage. Here it must be a finding.
    static ABORT: Once = Once::new();
    ABORT.call_once(|| {
        panic::set_hook(Box::new(|info| {
            eprintln!("{info}");
            process::abort();
        }));
    });
}
