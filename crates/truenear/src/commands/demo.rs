//! `truenear demo`: a collection of colours, whose neighbours can be judged without an embedding model.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use truenear_client::{Method, Servers};

use super::ClientOptions;
use super::collection::Counted;

const NAME: &str = "demo-colours";
/// Red, green and blue each take the 16 values of CSS's short form, from `00` to `ff`.
const COLOURS: u32 = 16 * 16 * 16;
const CORAL: [u8; 3] = [0xff, 0x7f, 0x50];
/// Each with the angle on the colour wheel at which it ends.
const HUES: [(&str, f32); 9] = [
    ("red", 15.0),
    ("orange", 45.0),
    ("yellow", 70.0),
    ("green", 160.0),
    ("cyan", 200.0),
    ("blue", 260.0),
    ("purple", 300.0),
    ("pink", 345.0),
    ("red", f32::INFINITY),
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    client: ClientOptions,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Hit {
    id: String,
    score: f32,
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    text: String,
}

pub fn run(Args { client }: Args) -> Result<()> {
    let servers = client.servers()?;
    let console = format!("{}/ui#/collections/{NAME}/map", client.url[0].to_string().trim_end_matches('/'));
    super::run(async |signals| {
        let report = async {
            let count = load(&servers).await.with_context(|| format!("cannot load {NAME}"))?;
            let pink = json!({"must": [{"key": "hue", "match": {"value": "pink"}}]});
            Ok(Some(format!(
                "The collection {NAME} has {count} colours, as vectors of red, green and blue.\n\n\
                 The nearest to coral, {CORAL:?}:\n{}\n\
                 The nearest whose hue is pink:\n{}\n\
                 See them in the console: {console}",
                search(&servers, json!({"vector": CORAL, "k": 3})).await?,
                search(&servers, json!({"vector": CORAL, "k": 3, "filter": pink})).await?,
            )))
        };
        super::until_stopped(signals, report).await
    })
}

/// Gives the number of points. A collection that already has some is left as it is.
async fn load(servers: &Servers) -> Result<u64> {
    let definition = json!({"dimension": 3, "metric": "l2"}).to_string();
    let Counted { count } = servers.ask(Method::PUT, &["collections", NAME], &definition).await?;
    if count > 0 {
        return Ok(count);
    }
    let points = json!({"points": (0..COLOURS).map(point).collect::<Vec<_>>()}).to_string();
    let IgnoredAny = servers.ask(Method::PUT, &["collections", NAME, "points"], &points).await?;
    Ok(COLOURS.into())
}

/// A line for each hit.
async fn search(servers: &Servers, request: Value) -> Result<String> {
    let Hits { hits } =
        servers.ask(Method::POST, &["collections", NAME, "search"], &request.to_string()).await?;
    let line = |Hit { id, score, payload }| format!("  {id}  distance {score:4.1}  {}\n", payload.text);
    Ok(hits.into_iter().map(line).collect())
}

fn point(number: u32) -> Value {
    let levels = [8, 4, 0].map(|shift| (number >> shift & 15) as f32);
    let [red, green, blue] = levels;
    let (most, least) = (red.max(green).max(blue), red.min(green).min(blue));
    let angle = (3f32.sqrt() * (green - blue)).atan2(2.0 * red - green - blue).to_degrees().rem_euclid(360.0);
    let hue = HUES.iter().find(|(_, end)| most - least > 1.0 && angle < *end).map_or("grey", |(hue, _)| hue);
    let lightness = (100.0 * (most + least) / 30.0).round() as u8;
    let shade = match lightness {
        ..35 => "dark",
        35..70 => "medium",
        70.. => "pale",
    };
    json!({
        "id": format!("#{:06x}", levels.iter().fold(0, |hex, &level| hex << 8 | (level as u32 * 0x11))),
        "vector": levels.map(|level| level * 17.0),
        "payload": {"text": format!("{shade} {hue}"), "hue": hue, "lightness": lightness},
    })
}
