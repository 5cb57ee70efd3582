//! What clients were told, checked against the true log.

use bytes::Bytes;
use truenear_cluster_log::Slot;

use crate::registers::REGISTERS;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Violation {
    /// An acknowledged write is not in the log, or a read saw what is not.
    Lost,
    /// A write that was refused is in the log.
    RefusedButStored,
    /// A write was made from a state that lacked an earlier one.
    Forked,
    /// An answer missed what another had shown before its request began.
    Stale,
    /// A new node could not rebuild the state from the bucket.
    Unrecoverable(String),
    /// The healed cluster took no write.
    Stuck,
}

#[derive(Default)]
pub struct History {
    /// For each register, the longest list of values that any answer has shown.
    shown: [Vec<u8>; REGISTERS],
    refused: Vec<u8>,
    last_value: u8,
    pub violation: Option<Violation>,
    pub acknowledged: u64,
    pub reads: u64,
}

impl History {
    /// No value is 0, or comes twice.
    pub fn new_value(&mut self) -> Option<u8> {
        self.last_value = self.last_value.checked_add(1)?;
        Some(self.last_value)
    }

    /// A register's values are in one order, so it is linearizable if each answer holds at least as many as
    /// this gave when its request began.
    pub fn count_shown(&self, register: usize) -> usize {
        self.shown[register].len()
    }

    pub fn show(&mut self, register: usize, values: &[u8], count_min: usize) {
        let shown = &mut self.shown[register];
        if !values.starts_with(shown) && !shown.starts_with(values) {
            self.violation.get_or_insert(Violation::Lost);
        } else if values.len() < count_min {
            self.violation.get_or_insert(Violation::Stale);
        } else if values.len() > shown.len() {
            *shown = values.to_vec();
        }
    }

    pub fn refuse(&mut self, value: u8) {
        self.refused.push(value);
    }

    /// Gives the values in the log, and the number of terms.
    pub fn check(&self, log: &[Bytes]) -> Result<([Vec<u8>; REGISTERS], u64), Violation> {
        self.violation.clone().map_or(Ok(()), Err)?;
        let (mut values, mut terms) = (<[Vec<u8>; REGISTERS]>::default(), 0);
        for (bytes, number) in log.iter().zip(1..) {
            let slot = Slot::read(number, bytes).unwrap();
            terms += u64::from(slot.is_takeover());
            for entry in slot.entries {
                let [register, count, value] = entry.label[..] else { unreachable!() };
                if values[register as usize].len() != count as usize {
                    return Err(Violation::Forked);
                } else if self.refused.contains(&value) {
                    return Err(Violation::RefusedButStored);
                }
                values[register as usize].push(value);
            }
        }
        let is_kept = values.iter().zip(&self.shown).all(|(values, shown)| values.starts_with(shown));
        if is_kept { Ok((values, terms)) } else { Err(Violation::Lost) }
    }
}
