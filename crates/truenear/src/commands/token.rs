//! `truenear token`: signs a token with a read-write key. It needs no server.

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};
use truenear_core::Quoted;
use truenear_guard::sign_token;

use crate::key_file::read_keys;

#[derive(clap::Args)]
pub struct Args {
    /// One of the server's read-write keys, to sign with
    #[arg(long, env = "TRUENEAR_API_KEY", value_name = "KEY")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    api_key: Option<String>,
    /// Sign with the first key of this file instead
    #[arg(long, env = "TRUENEAR_API_KEY_FILE", value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// A collection or alias that the token reaches. Repeatable [default: all]
    #[arg(long, value_name = "NAME")]
    collection: Vec<String>,
    /// r reads. With --collection, rw also writes, and prw writes only points. Without it, m does everything
    #[arg(long, default_value = "r", value_parser = ["r", "rw", "prw", "m"])]
    access: String,
    /// Reach only the points with this value, as in tenant=a. Give a JSON object for an integer or a boolean. Repeatable
    #[arg(long, value_name = "KEY=VALUE", requires = "collection", value_parser = parse_values)]
    payload: Vec<Map<String, Value>>,
    /// How long the token is good for, such as 15m or 30d [default: until its key is removed]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    expires_in: Option<Duration>,
    /// The token's name in the access log. Tokens of one name share one rate
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Its limit, in place of the server's
    #[arg(long, value_name = "N")]
    requests_per_second: Option<NonZeroU32>,
    /// The token is good only while a point of this collection has the values of --matches
    #[arg(long, value_name = "COLLECTION", requires = "matches")]
    value_exists: Option<String>,
    /// A value for --value-exists, written as for --payload. Repeatable
    #[arg(long, value_name = "KEY=VALUE", requires = "value_exists", value_parser = parse_values)]
    matches: Vec<Map<String, Value>>,
}

fn parse_values(text: &str) -> Result<Map<String, Value>, String> {
    let values = match text.split_once('=') {
        _ if text.starts_with('{') => serde_json::from_str(text).map_err(|error| error.to_string())?,
        Some((key, value)) if !value.is_empty() => Map::from_iter([(key.to_owned(), value.into())]),
        _ => Map::new(),
    };
    // An unset variable in a script must not make a token for the wrong tenant, or for all.
    (!values.is_empty()).then_some(values).ok_or("expected KEY=VALUE, or a JSON object with a member".into())
}

fn merged(flag: &str, given: Vec<Map<String, Value>>) -> anyhow::Result<Map<String, Value>> {
    let mut values = Map::new();
    for (key, value) in given.into_iter().flatten() {
        ensure!(!values.contains_key(&key), "--{flag} gives {} twice", Quoted(&key));
        values.insert(key, value);
    }
    Ok(values)
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let given = args.api_key.as_slice().iter().filter(|_| args.api_key_file.is_none());
    let keys = read_keys("api-key", &Vec::from_iter(given.cloned()), args.api_key_file.as_deref())?;
    let key = keys.first().context("give the key to sign with, as --api-key or --api-key-file")?;
    Ok(writeln!(io::stdout(), "{}", sign_token(&claims(args)?, &key.secret)?)?)
}

fn claims(args: Args) -> anyhow::Result<Value> {
    let (access, payload) = (args.access.as_str(), merged("payload", args.payload)?);
    let mut claims = if args.collection.is_empty() {
        ensure!(matches!(access, "r" | "m"), "--access {access} needs --collection; m does everything");
        json!({"access": access})
    } else {
        ensure!(access != "m", "--access m is for the whole server; with --collection, give r, rw or prw");
        let grant = |collection| match payload.is_empty() {
            true => json!({"collection": collection, "access": access}),
            false => json!({"collection": collection, "access": access, "payload": payload}),
        };
        json!({"access": Value::from_iter(args.collection.iter().map(grant))})
    };
    if let Some(time) = args.expires_in {
        claims["exp"] = SystemTime::now().duration_since(UNIX_EPOCH)?.saturating_add(time).as_secs().into();
    }
    if let Some(subject) = args.subject {
        claims["sub"] = subject.into();
    }
    if let Some(rate) = args.requests_per_second {
        claims["requests_per_second"] = rate.get().into();
    }
    if let Some(collection) = args.value_exists {
        let matches = merged("matches", args.matches)?
            .into_iter()
            .map(|(key, value)| json!({"key": key, "value": value}));
        claims["value_exists"] = json!({"collection": collection, "matches": Value::from_iter(matches)});
    }
    Ok(claims)
}
