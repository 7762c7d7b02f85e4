//! The client report: who a client is, which leases it uses, and its metrics so far.
//!
//! It is JSON in a string key, `<prefix>lockdog:client:<id>`. Every later release must read this
//! format whole: add fields with defaults, and never change the meaning of one.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

pub use super::ledger::Ledger;

/// The format that this release writes.
pub const VERSION: u32 = 1;
/// How often a client writes its report.
pub const PERIOD: Duration = Duration::from_secs(10);
/// The most bytes in a report. Check STRLEN before reading one.
pub const SIZE_LIMIT: usize = 512 * 1024;
/// The most bytes in any name in a report.
pub const NAME_LIMIT: usize = 256;

/// One client's report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The format's version.
    pub version: u32,
    /// The UUID that starts each of the client's owners.
    pub client: String,
    /// The service that it belongs to.
    pub service: String,
    /// The host that it runs on.
    pub host: String,
    /// Its process.
    pub pid: u32,
    /// Rises with each report.
    pub sequence: u64,
    /// How long ago it first tried to report.
    pub uptime_ms: u64,
    /// The TTL that the key was given. Less the key's PTTL, it is the report's age.
    pub ttl_ms: u64,
    /// Whether the client has shut down.
    pub closed: bool,
    /// The numbers that are about no group. Empty if the application exports the metrics itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, i64>,
    /// One entry for each group and kind of lock that the client has asked for.
    pub groups: Vec<GroupReport>,
}

/// What a client says of one group and kind of lock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupReport {
    /// The group, under the client's own grouping rules.
    pub group: String,
    /// The `kind` label.
    pub kind: String,
    /// The first few different leases in use.
    pub leases: Vec<DeclaredLease>,
    /// The numbers that are not zero, cumulative. Empty if the application exports them itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, i64>,
}

/// A lease that a client uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeclaredLease {
    /// Its length.
    pub lease_ms: u64,
    /// Whether it is renewed, every third of its length, or fixed.
    pub renewed: bool,
}

/// Why some bytes are not a report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed client report: {0}")]
pub struct Malformed(String);

impl Report {
    /// Reads a report, in time and memory bounded by [`SIZE_LIMIT`].
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        if bytes.len() > SIZE_LIMIT {
            return Err(Malformed(format!("larger than {SIZE_LIMIT} bytes")));
        }
        let report: Self =
            serde_json::from_slice(bytes).map_err(|cause| Malformed(cause.to_string()))?;
        let overlong = [&report.client, &report.service, &report.host]
            .into_iter()
            .chain(
                report
                    .groups
                    .iter()
                    .flat_map(|entry| [&entry.group, &entry.kind]),
            )
            .any(|name| name.len() > NAME_LIMIT);
        if !(1..=VERSION).contains(&report.version) {
            Err(Malformed(format!(
                "version {} is not known to this release",
                report.version
            )))
        } else if report.client.is_empty() {
            Err(Malformed("no client id".into()))
        } else if overlong {
            Err(Malformed(format!(
                "a name is longer than {NAME_LIMIT} bytes"
            )))
        } else {
            Ok(report)
        }
    }

    /// The report as it is stored. Groups that do not fit into [`SIZE_LIMIT`] are left out.
    pub fn encode(mut self) -> Vec<u8> {
        loop {
            let bytes = serde_json::to_vec(&self).expect("strings and integers");
            if bytes.len() <= SIZE_LIMIT || self.groups.is_empty() {
                return bytes;
            }
            self.groups.truncate(self.groups.len() * 9 / 10);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"client":"c","service":"orders","host":"web-1","pid":7,"sequence":2,"uptime_ms":10000,"ttl_ms":300000,"closed":false,"metrics":{"clients":1},"groups":[{"group":"lock:*","kind":"mutex","leases":[{"lease_ms":30000,"renewed":true}],"metrics":{"renewals_total":3}}]}"#;

    #[test]
    fn version_1_is_read_whole() {
        let report = Report::parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(String::from_utf8(report.encode()).unwrap(), VERSION_1);
    }

    #[test]
    fn an_oversized_report_is_cut_to_fit() {
        let mut report = Report::parse(VERSION_1.as_bytes()).unwrap();
        report.groups = vec![report.groups[0].clone(); 10_000];
        assert!(Report::parse(&report.encode()).unwrap().groups.len() > 1000);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_names_survive(service in ".{0,50}", group in ".{0,50}", pid: u32) {
            let mut report = Report::parse(VERSION_1.as_bytes()).unwrap();
            (report.service, report.groups[0].group, report.pid) = (service, group, pid);
            prop_assert_eq!(Report::parse(&report.clone().encode()), Ok(report));
        }

        #[test]
        fn damage_gives_an_error_or_a_valid_report(at in 0..VERSION_1.len(), byte: u8) {
            let mut bytes = VERSION_1.as_bytes().to_vec();
            prop_assert!(Report::parse(&bytes[..at]).is_err());
            bytes[at] = byte;
            if let Ok(report) = Report::parse(&bytes) {
                prop_assert_eq!(Report::parse(&report.clone().encode()), Ok(report));
            }
        }
    }
}
