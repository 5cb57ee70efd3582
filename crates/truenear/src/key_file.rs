//! Keys from flags and files.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use truenear_client::credentials::{check_key, read_small_file};
use truenear_guard::Key;

/// The keys of `--flag`, and those that `--flag-file` holds now.
///
/// An empty key or file is an error, so that a secret that failed to arrive cannot leave the server open.
pub fn read_keys(flag: &str, given: &[String], file: Option<&Path>) -> anyhow::Result<Vec<Key>> {
    given.iter().try_for_each(|key| check_key(key)).with_context(|| format!("--{flag}"))?;
    let read = |path| read_file(path).with_context(|| format!("in {} (--{flag}-file)", path.display()));
    let from_file = file.map(read).transpose()?.unwrap_or_default();
    Ok(given.iter().cloned().map(Key::new).chain(from_file).collect())
}

fn read_file(path: &Path) -> anyhow::Result<Vec<Key>> {
    let bytes = read_small_file(path)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.map(|(number, line)| read_line(line).context(format!("line {number}")));
    let keys = keys.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!keys.is_empty(), "it holds no key");
    Ok(keys)
}

/// No error quotes the line, any part of which may be a secret.
fn read_line(line: &str) -> anyhow::Result<Key> {
    let mut words = line.split_ascii_whitespace();
    let secret = words.next().unwrap_or_default();
    check_key(secret)?;
    let mut key = Key::new(secret.to_owned());
    for word in words {
        match word.split_once('=') {
            Some(("name", name)) if !name.is_empty() => key.name = name.into(),
            Some(("requests-per-second", rate)) => {
                key.requests_per_second =
                    Some(rate.parse().context("requests-per-second is a positive integer")?);
            }
            _ => bail!("a key has no space, and only name=NAME and requests-per-second=N may follow it"),
        }
    }
    Ok(key)
}
