//! alerts/alertmanager.yml on a real Alertmanager, with alerts posted to its API.

use serde_json::{Value, json};
use testkit::{Alertmanager, wait_for, wait_until};

/// An empty target or group is left out, as Prometheus leaves it out.
fn alert(name: &str, severity: &str, target: &str, group: &str) -> Value {
    let mut labels = json!({ "alertname": format!("Lockdog{name}"), "severity": severity, "target": target, "group": group });
    labels
        .as_object_mut()
        .unwrap()
        .retain(|_, value| value != "");
    labels
}

fn recently_paged(name: &str, target: &str, group: &str) -> Value {
    let mut labels = alert("RecentlyPaged", "none", target, group);
    labels["paged"] = format!("Lockdog{name}").into();
    labels
}

/// Fires the causes, then checks that each case goes to its receiver or is "inhibited".
fn check(causes: &[Value], cases: &[(Value, &str)]) {
    let alertmanager = Alertmanager::start();
    causes.iter().for_each(|cause| alertmanager.fire(cause));
    cases
        .iter()
        .for_each(|(labels, _)| alertmanager.fire(labels));
    for (labels, expected) in cases {
        wait_until(&format!("{labels} is {expected}"), || {
            let held = alertmanager
                .alerts()
                .into_iter()
                .find(|held| held["labels"] == *labels)
                .unwrap();
            match held["status"]["state"].as_str() {
                Some("suppressed") => *expected == "inhibited",
                _ => held["receivers"] == json!([{ "name": expected }]),
            }
        });
    }
}

#[test]
fn severity_chooses_the_receiver() {
    check(
        &[],
        &[
            (alert("WatchdogStalled", "critical", "a", "job:*"), "pager"),
            (alert("LockLost", "critical", "", "job:*"), "pager"),
            (alert("StallRecovered", "warning", "a", "job:*"), "ticket"),
            (recently_paged("WatchdogStalled", "b", "other:*"), "nobody"),
        ],
    );
}

#[test]
fn an_outage_inhibits_what_it_causes_and_nothing_on_another_redis() {
    check(
        &[
            alert("RedisDown", "critical", "a", ""),
            recently_paged("RedisDown", "a", ""),
        ],
        &[
            (
                alert("WatchdogStalled", "critical", "a", "job:*"),
                "inhibited",
            ),
            (alert("AgentBlind", "warning", "a", ""), "inhibited"),
            (
                alert("LocksVanished", "critical", "a", "job:*"),
                "inhibited",
            ),
            (
                alert("RenewalsFailing", "warning", "a", "job:*"),
                "inhibited",
            ),
            (alert("LockLost", "critical", "", "job:*"), "inhibited"),
            (alert("RedisDown", "critical", "a", ""), "pager"),
            (alert("LockLost", "critical", "b", "job:*"), "pager"),
            (alert("LockWithoutTtl", "warning", "a", "job:*"), "ticket"),
        ],
    );
}

#[test]
fn a_stall_inhibits_its_consequences_but_no_other_stall_or_group() {
    check(
        &[
            recently_paged("WatchdogStalled", "a", "job:*"),
            recently_paged("RedisDown", "b", ""),
        ],
        &[
            (alert("TtlLow", "warning", "a", "job:*"), "inhibited"),
            (
                alert("RenewedLockExpired", "critical", "a", "job:*"),
                "inhibited",
            ),
            (alert("LockLost", "critical", "a", "job:*"), "inhibited"),
            (alert("WatchdogStalled", "critical", "a", "job:*"), "pager"),
            (alert("WatchdogStalled", "critical", "b", "job:*"), "pager"),
            (
                alert("RenewedLockExpired", "critical", "a", "other:*"),
                "pager",
            ),
            (alert("StallRecovered", "warning", "a", "job:*"), "ticket"),
        ],
    );
}

#[test]
fn one_holder_in_two_groups_is_one_page_and_another_holder_is_another() {
    let alertmanager = Alertmanager::start();
    let stall = |client: &str, group| {
        let mut labels = alert("WatchdogStalled", "critical", "a", group);
        labels["client"] = client.into();
        alertmanager.fire(&labels);
    };
    stall("billing@web-1:42", "invoice:*");
    wait_until("the first page", || !alertmanager.pages().is_empty());
    stall("billing@web-1:42", "payout:*");
    stall("billing@web-2:42", "invoice:*");
    let pages = wait_for("the second page", || {
        Some(alertmanager.pages()).filter(|pages| pages.len() > 1)
    });
    let clients: Vec<_> = pages
        .iter()
        .map(|page| &page["groupLabels"]["client"])
        .collect();
    assert_eq!(clients, ["billing@web-1:42", "billing@web-2:42"]);
}
