//! The TOML configuration file.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::connection::RedisArgs;
use super::logging::{Format, Level};
use super::{Usage, values};
use crate::agent::view::Hazard;
use crate::agent::{GroupSettings, HoldLimit};
use crate::store::Endpoint;

/// No configuration comes near this; a larger file is some other file.
const SIZE_LIMIT: u64 = 1 << 20;

/// A configuration file, checked, with its paths made relative to its folder.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    #[serde(deserialize_with = "scan_interval")]
    pub scan_interval: Option<Duration>,
    #[serde(deserialize_with = "load_budget")]
    pub load_budget: Option<f64>,
    pub notifications: Option<bool>,
    #[serde(deserialize_with = "hold_limit")]
    pub hold_limit: Option<HoldLimit>,
    #[serde(deserialize_with = "hazards")]
    pub acknowledge: Vec<Hazard>,
    pub limits: Limits,
    pub web: Web,
    pub log: Log,
    #[serde(rename = "target")]
    pub targets: Vec<Spanned<Target>>,
    #[serde(rename = "group")]
    groups: Vec<Spanned<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub locks: Option<NonZeroUsize>,
    pub groups: Option<NonZeroUsize>,
    pub key_series: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Web {
    pub listen_address: Option<String>,
    pub config_file: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    #[serde(deserialize_with = "log_format")]
    pub format: Option<Format>,
    #[serde(deserialize_with = "log_level")]
    pub level: Option<Level>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Target {
    #[serde(deserialize_with = "label")]
    pub name: Option<String>,
    #[serde(deserialize_with = "url")]
    redis: Option<String>,
    user: Option<String>,
    #[serde(deserialize_with = "password")]
    password: Option<String>,
    password_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    prefix: Option<String>,
    #[serde(rename = "match", deserialize_with = "patterns")]
    pub patterns: Vec<String>,
    pub node_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Group {
    #[serde(rename = "match", deserialize_with = "patterns")]
    patterns: Vec<String>,
    #[serde(deserialize_with = "label")]
    name: Option<String>,
    #[serde(deserialize_with = "label")]
    owner: Option<String>,
    #[serde(deserialize_with = "hold_limit")]
    hold_limit: Option<HoldLimit>,
    renews: Option<bool>,
    #[serde(deserialize_with = "renew_every")]
    renew_every: Option<Duration>,
    expires: bool,
    ignore: bool,
}

impl ConfigFile {
    /// Reads and checks the file. An error names its line, and never quotes a password.
    pub fn load(path: &Path) -> Result<Self, Usage> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_string(&mut text))
            .map_err(|cause| Usage(format!("cannot read {}: {cause}", path.display())))?;
        if text.len() as u64 > SIZE_LIMIT {
            return Err(Usage(format!("{} is larger than 1 MiB", path.display())));
        }
        let at = |offset: usize, cause: &str| {
            let line = text
                .bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count()
                + 1;
            // Text pasted from a web page brings these along, and nobody can see them.
            let hint = match text.lines().nth(line - 1) {
                Some(line) if line.contains('\u{a0}') => " (the line has a non-breaking space)",
                _ => "",
            };
            Usage(format!(
                "{}, line {line}: {}{hint}",
                path.display(),
                cause.trim().replace('\n', "; ")
            ))
        };
        let mut file: Self = toml::from_str(&text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        file.check().map_err(|(offset, cause)| at(offset, cause))?;
        file.anchor_paths(path.parent().unwrap_or(path));
        Ok(file)
    }

    /// One entry for each pattern of each group.
    pub fn groups(&self) -> Vec<GroupSettings> {
        let entries = self.groups.iter().map(Spanned::get_ref).flat_map(|group| {
            group.patterns.iter().map(|pattern| GroupSettings {
                pattern: pattern.clone(),
                name: group.name.clone(),
                owner: group.owner.clone(),
                hold_limit: group.hold_limit.unwrap_or_default(),
                renews: group.renews.or(group.renew_every.map(|_| true)),
                renew_every: group.renew_every,
                expires: group.expires,
                ignore: group.ignore,
            })
        });
        entries.collect()
    }

    /// Finds what no single setting shows to be wrong, and where.
    fn check(&self) -> Result<(), (usize, &'static str)> {
        for entry in &self.targets {
            let (target, fail) = (entry.get_ref(), |cause| Err((entry.span().start, cause)));
            if self.targets.len() > 1 && target.redis.is_none() {
                return fail("with several targets, each needs `redis`");
            }
            if target.password.is_some() && target.password_file.is_some() {
                return fail("a target takes `password` or `password_file`, not both");
            }
            if target.cert_file.is_some() != target.key_file.is_some() {
                return fail("`cert_file` and `key_file` go together");
            }
        }
        let mut taken = std::collections::HashSet::new();
        for entry in &self.groups {
            let (group, fail) = (entry.get_ref(), |cause| Err((entry.span().start, cause)));
            if group.patterns.is_empty() {
                return fail("a group needs `match`");
            }
            if group.renews == Some(false) && group.renew_every.is_some() {
                return fail("`renew_every` contradicts `renews = false`");
            }
            let labels = group
                .name
                .as_ref()
                .map_or(&group.patterns[..], std::slice::from_ref);
            if !labels.iter().all(|label| taken.insert(label)) {
                return fail(
                    "an earlier group has the same name; list its patterns in one `match`",
                );
            }
        }
        Ok(())
    }

    fn anchor_paths(&mut self, folder: &Path) {
        let of_targets = self
            .targets
            .iter_mut()
            .map(Spanned::get_mut)
            .flat_map(|target| {
                [
                    &mut target.password_file,
                    &mut target.ca_file,
                    &mut target.cert_file,
                    &mut target.key_file,
                ]
            });
        for path in of_targets.chain([&mut self.web.config_file]).flatten() {
            *path = folder.join(&*path);
        }
    }
}

impl Target {
    /// The settings that have connection flags.
    pub fn connection(&self) -> RedisArgs {
        RedisArgs {
            url: self.redis.clone(),
            user: self.user.clone(),
            password: self.password.clone(),
            password_file: self.password_file.clone().map(Into::into),
            ca_file: self.ca_file.clone(),
            cert_file: self.cert_file.clone(),
            key_file: self.key_file.clone(),
            prefix: self.prefix.clone(),
        }
    }
}

/// Reads a setting with the parser of its flag. A number counts as its digits, so that `30` is
/// told that it lacks a unit.
fn parsed<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        number @ (toml::Value::Integer(_) | toml::Value::Float(_)) => number.to_string(),
        other => {
            return Err(D::Error::custom(format!(
                "expected text in quotes, found {}",
                other.type_str()
            )));
        }
    };
    parse(&text).map(Some).map_err(D::Error::custom)
}

/// Reads a list, or a single entry written without brackets.
fn list<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, D::Error> {
    let entries: Vec<String> = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(entry) => vec![entry],
        other => other
            .try_into()
            .map_err(|_| D::Error::custom("expected text in quotes, or a list of such"))?,
    };
    entries
        .iter()
        .map(|entry| parse(entry).map_err(D::Error::custom))
        .collect()
}

macro_rules! readers {
    ($($name:ident -> $output:ty = $reader:ident($parse:expr);)+) => {$(
        fn $name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$output, D::Error> {
            $reader(deserializer, $parse)
        }
    )+};
}

readers! {
    scan_interval -> Option<Duration> = parsed(values::scan_interval);
    renew_every -> Option<Duration> = parsed(values::positive_duration);
    load_budget -> Option<f64> = parsed(values::load_budget);
    hold_limit -> Option<HoldLimit> = parsed(values::hold_limit);
    log_format -> Option<Format> = parsed(values::choice);
    log_level -> Option<Level> = parsed(values::choice);
    label -> Option<String> = parsed(values::non_empty);
    url -> Option<String> = parsed(|url| Endpoint::parse(url).map(|_| url.to_owned()).map_err(|error| error.to_string()));
    patterns -> Vec<String> = list(values::non_empty);
    hazards -> Vec<Hazard> = list(str::parse);
}

/// Serde's own message for a value of the wrong type would quote it.
fn password<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer)
        .map(Some)
        .map_err(|_| D::Error::custom("the password must be in quotes"))
}
