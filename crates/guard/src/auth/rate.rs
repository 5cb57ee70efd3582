//! Limits on requests a second, by the generic cell rate algorithm.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A caller that has been quiet may send this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);

/// Whose requests count together: whether it is a token, and its name.
pub type Sender = (bool, Arc<str>);

/// For each sender, the time until which its requests so far have used up its rate.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<Sender, Instant>>);

impl Rates {
    /// Counts a request, or gives the time after which it would fit.
    pub fn take(&self, sender: Sender, rate: NonZeroU32, now: Instant) -> Result<(), Duration> {
        let mut senders = self.0.lock();
        if senders.len() == senders.capacity() && !senders.contains_key(&sender) {
            // A sender whose time has passed is the same as a new one.
            senders.retain(|_, until| *until > now);
            let kept = senders.len();
            senders.reserve(kept);
        }
        let until = senders.entry(sender).or_insert(now);
        let next = now.max(*until) + Duration::from_secs(1) / rate.get();
        if next > now + BURST {
            return Err(next - (now + BURST));
        }
        *until = next;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEN: NonZeroU32 = NonZeroU32::new(10).unwrap();

    #[test]
    fn a_sender_gets_one_burst_and_then_its_rate_whatever_others_do() {
        let (rates, start) = (Rates::default(), Instant::now());
        let take =
            |name: &str, millis| rates.take((true, name.into()), TEN, start + Duration::from_millis(millis));
        assert_eq!((0..50).filter(|_| take("a", 0).is_ok()).count(), 10);
        assert_eq!(take("a", 30), Err(Duration::from_millis(70)));
        assert_eq!(take("b", 30), Ok(()));
        assert_eq!((1..=3000).filter(|&millis| take("a", millis).is_ok()).count(), 30);
        assert_eq!((0..50).filter(|_| take("a", 60_000).is_ok()).count(), 10);
    }

    #[test]
    fn senders_that_have_left_are_forgotten() {
        let (rates, start) = (Rates::default(), Instant::now());
        for at in 0..10_000 {
            rates.take((true, at.to_string().into()), TEN, start + Duration::from_millis(10 * at)).unwrap();
        }
        assert!(rates.0.lock().capacity() < 200);
    }
}
