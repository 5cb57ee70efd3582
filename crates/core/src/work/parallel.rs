//! One piece of work on several cores, while nobody else wants them.

use parking_lot::Mutex;

use super::turn::{Turn, check};
use super::{Stop, Work};

/// Maps `items` in order, on this thread and on any cores that are spare, with a [`check`] before each.
///
/// An item should take about a millisecond at most, since a borrowed core is given back only between items. After a
/// failure no further item starts, and the error is that of the earliest item.
pub fn map<I, R, E>(items: I, each: impl Fn(I::Item) -> Result<R, E> + Sync) -> Result<Vec<R>, E>
where
    I: IntoIterator<Item: Send, IntoIter: Send>,
    R: Send,
    E: Send + From<Stop>,
{
    let (work, items) = (Work::current(), Mutex::new(Some(items.into_iter().enumerate().peekable())));
    let results = Mutex::new(Vec::new());
    // The next item, and whether another follows it.
    let take = || items.lock().as_mut().and_then(|items| Some((items.next()?, items.peek().is_some())));
    let finish = |(at, item)| {
        let result = check().map_err(E::from).and_then(|()| each(item));
        if result.is_err() {
            *items.lock() = None;
        }
        results.lock().push((at, result));
    };
    let Some((first, has_more)) = take() else { return Ok(Vec::new()) };
    if has_more {
        rayon::in_place_scope(|scope| {
            let (take, finish, work) = (&take, &finish, &work);
            let mut next = Some((first, true));
            while let Some((item, has_more)) = next {
                let left =
                    if has_more { items.lock().as_ref().map_or(0, |it| it.size_hint().0.max(1)) } else { 0 };
                for mut turn in (0..left).map_while(|_| Turn::spare(work.clone())) {
                    scope.spawn(move |_| {
                        while let Some((item, _)) = take() {
                            work.enter(|| finish(item));
                            if !turn.renew_if_spare() {
                                break;
                            }
                        }
                    });
                }
                finish(item);
                next = take();
            }
        });
    } else {
        finish(first);
    }
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn results_keep_their_order_and_an_abandoned_request_stops() {
        assert_eq!(map(0..500, |item| Ok::<_, Stop>(2 * item)), Ok((0..1000).step_by(2).collect()));
        let (work, done) = (Work::default(), AtomicUsize::new(0));
        let each = |_| Ok::<_, Stop>((done.fetch_add(1, Relaxed) == 10).then(|| work.abandon()));
        assert_eq!(work.enter(|| map(0u64.., each)), Err(Stop::Abandoned));
    }
}
