//! The configuration file. Its keys are the flags, and its values become their defaults, so that it can
//! neither lack a setting nor read one differently.

use std::error::Error;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{ArgAction, Args as _, Command, FromArgMatches};
use toml::{Table, Value};
use truenear_client::credentials::read_small_file;
use truenear_core::Quoted;

use super::Args;

/// Reads the command line again, over the file that `args` name. It must follow one subcommand.
pub fn apply(args: Args) -> anyhow::Result<Args> {
    let Some(path) = &args.config else { return Ok(args) };
    let command = with_defaults(path).with_context(|| format!("in {} (--config)", path.display()))?;
    Ok(Args::from_arg_matches(&command.try_get_matches_from(std::env::args_os().skip(1))?)?)
}

fn flags() -> Command {
    Args::augment_args(Command::new("serve"))
}

fn with_defaults(path: &Path) -> anyhow::Result<Command> {
    let text = String::from_utf8(read_small_file(path)?).map_err(|_| anyhow!("it is not UTF-8"))?;
    // The parser's own report quotes the line, which may hold a key.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {}: {}", 1 + before.matches('\n').count(), error.message())
    })?;
    table.iter().try_fold(flags(), |command, (key, value)| {
        let values = checked(key, value).with_context(|| Quoted(key).to_string())?;
        // The parser keeps its defaults for ever.
        let values = values.into_iter().map(|value| &*value.leak());
        Ok(command.mut_arg(key, |arg| arg.default_values(values)))
    })
}

/// The value as the flag would spell it, once the flag has accepted it.
fn checked(key: &str, value: &Value) -> anyhow::Result<Vec<String>> {
    let flags = flags();
    let settings = || flags.get_arguments().filter(|arg| arg.get_id() != "config");
    let Some(arg) = settings().find(|arg| arg.get_id() == key) else {
        let known: Vec<_> = settings().map(|arg| arg.get_id().as_str()).collect();
        bail!("there is no such setting; expected one of {}", known.join(", "));
    };
    let values = match value {
        Value::Array(values) if matches!(arg.get_action(), ArgAction::Append) => {
            values.iter().map(as_text).collect()
        }
        value => as_text(value).map(|value| vec![value]),
    }?;
    for value in &values {
        let alone = Command::new("serve").arg(arg.clone().env(None));
        let given = format!("--{}={value}", arg.get_long().unwrap_or(key));
        if let Err(error) = alone.try_get_matches_from(["serve", &given]) {
            let choices: Vec<_> =
                arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
            ensure!(choices.is_empty(), "{} is not one of {}", Quoted(value), choices.join(", "));
            let problem = error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
            bail!("{} is refused: {problem}", Quoted(value));
        }
    }
    Ok(values)
}

fn as_text(value: &Value) -> anyhow::Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(truth) => Ok(truth.to_string()),
        other => bail!("expected a string, an integer or a boolean, and found a TOML {}", other.type_str()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = include_str!("../../../../config/truenear.toml");
    const MANUAL: &str = include_str!("../../../../docs/cli.md");

    #[test]
    fn the_example_file_and_the_manual_have_every_setting_with_its_default() {
        let uncommented: Vec<_> = EXAMPLE
            .lines()
            .filter_map(|line| line.strip_prefix('#'))
            .filter(|line| !line.starts_with(' '))
            .collect();
        let mut example: Table = uncommented.join("\n").parse().unwrap();
        for arg in flags().get_arguments() {
            let (key, flag) = (arg.get_id().as_str(), arg.get_long().unwrap());
            assert_eq!(key.replace('_', "-"), flag);
            assert_eq!(arg.get_env().unwrap(), &*format!("TRUENEAR_{}", key.to_uppercase()));
            assert!(MANUAL.contains(&format!("| `--{flag}")), "docs/cli.md lacks --{flag}");
            if key != "config" {
                let value = example.remove(key).unwrap_or_else(|| panic!("config/truenear.toml lacks {key}"));
                let values = checked(key, &value).unwrap();
                assert!(
                    arg.get_default_values().iter().zip(values).all(|(default, shown)| default == &*shown),
                    "{key}"
                );
            }
        }
        assert!(example.is_empty(), "{example:?}");
    }
}
