//! `truenear drain`, which moves a node's shards to the others, so that it can be stopped with no copy lost.

use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;
use serde_json::json;
use truenear_client::Method;

use super::{ClientOptions, counted, progress_bar, until_stopped};

const ASK_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The node, as /v1/cluster names it
    #[arg(value_name = "HOST:PORT")]
    node: String,
    /// Let it take shards again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(Deserialize)]
struct Cluster {
    nodes: Vec<Node>,
    collections: Vec<Collection>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    draining: bool,
    /// It has none if it does not answer.
    memory_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Collection {
    shards: Vec<Shard>,
}

#[derive(Deserialize)]
struct Shard {
    nodes: Vec<String>,
    loaded: Vec<String>,
}

pub fn run(Args { node, undo, client }: Args) -> anyhow::Result<()> {
    let work = async {
        let (servers, body) = (client.servers()?, json!({"draining": !undo}).to_string());
        let mut cluster: Cluster = servers.ask(Method::PATCH, &["cluster", "nodes", &node], &body).await?;
        if undo {
            return Ok(Some(format!("{node} takes shards again")));
        }
        let progress = progress_bar(None);
        loop {
            let own = cluster.nodes.iter().find(|other| other.id == node);
            let answers = own.is_some_and(|own| own.memory_bytes.is_some());
            ensure!(
                own.is_some_and(|own| own.draining || !answers),
                "{node} has left, or is no longer draining"
            );
            let shards = cluster.collections.iter().flat_map(|collection| &collection.shards);
            let left =
                shards.filter(|shard| shard.nodes.contains(&node) || shard.loaded.contains(&node)).count();
            if left == 0 && answers {
                return Ok(Some(format!("{node} holds no shards")));
            }
            progress.set_message(format!("{} left", counted(left as u64, "shard")));
            tokio::time::sleep(ASK_EVERY).await;
            cluster = servers.ask(Method::GET, &["cluster"], "").await?;
        }
    };
    super::run(async |signals| until_stopped(signals, work).await)
}
