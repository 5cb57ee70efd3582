//! Some stores ignore conditions, and some keep them only while nothing races. A new cluster tries both kinds.

use futures_util::future::try_join_all;

use crate::{BlobId, Condition, Env, Key, LogError, Result};

const ROUNDS: usize = 4;
const RACERS: u64 = 8;

/// Fails if several writers ever pass a condition that only one can meet.
pub async fn check_conditions(env: &impl Env) -> Result<()> {
    for _ in 0..ROUNDS {
        let key = Key::Data(BlobId::new(env, 0), 0);
        let raced = race_twice(env, key).await;
        // If it stays, it is collected as garbage.
        env.delete(vec![key]).await.ok();
        raced?;
    }
    Ok(())
}

async fn race_twice(env: &impl Env, key: Key) -> Result<()> {
    race(env, key, || Condition::Absent, "the condition If-None-Match").await?;
    let created = env.get(key).await?;
    let version = created
        .ok_or_else(|| LogError::Bucket(format!("{key} is missing just after it was written")))?
        .version;
    race(env, key, || Condition::Unchanged(version.clone()), "the condition If-Match").await
}

async fn race<E: Env>(
    env: &E,
    key: Key,
    condition: impl Fn() -> Condition<E::Version>,
    name: &'static str,
) -> Result<()> {
    let put = |_| env.put(key, env.random().to_le_bytes().to_vec().into(), condition());
    let winners = try_join_all((0..RACERS).map(put)).await?.into_iter().filter(|&won| won).count();
    if winners > 1 { Err(LogError::IgnoresConditions(name)) } else { Ok(()) }
}
