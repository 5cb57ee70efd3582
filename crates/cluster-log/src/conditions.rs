//! Some stores ignore conditions, and some keep them only while nothing races. A new cluster tries both kinds.

use futures_util::future::join_all;

use crate::{BlobId, Condition, Env, Key, LogError, Result};

const RACES: usize = 4;
const RACERS: usize = 6;

/// Fails if several writers ever pass a condition that only one can meet.
pub async fn check_conditions(env: &impl Env) -> Result<()> {
    // No term ever reaches this one, so a node that starts the cluster meanwhile does not collect these.
    let keys = [(); RACES].map(|()| Key::Data(BlobId::new(env, u64::MAX), 0));
    let outcomes = join_all(keys.map(|key| race_twice(env, key))).await;
    env.delete(keys.into()).await.ok();
    outcomes.into_iter().collect()
}

async fn race_twice(env: &impl Env, key: Key) -> Result<()> {
    race(env, key, || Condition::Absent, "the condition If-None-Match").await?;
    let missing = || LogError::Bucket(format!("{key} is missing just after it was written"));
    let version = env.get(key).await?.ok_or_else(missing)?.version;
    race(env, key, || Condition::Unchanged(version.clone()), "the condition If-Match").await
}

/// Some stores keep a loser waiting until it gives up, so a failure counts only if nobody wins.
async fn race<E: Env>(
    env: &E,
    key: Key,
    condition: impl Fn() -> Condition<E::Version>,
    name: &'static str,
) -> Result<()> {
    let put = |_| env.put(key, env.random().to_le_bytes().to_vec().into(), condition());
    let outcomes = join_all((0..RACERS).map(put)).await;
    match outcomes.iter().filter(|&outcome| *outcome == Ok(true)).count() {
        0 => outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)),
        1 => Ok(()),
        _ => Err(LogError::IgnoresConditions(name)),
    }
}
