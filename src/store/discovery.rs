//! Asking seeds, Sentinels and cluster nodes who the primaries are.

use std::{collections::HashMap, time::Duration};

use futures_util::{StreamExt, future::select_ok, stream::FuturesUnordered};
use redis::{FromRedisValue, Value, cmd, pipe};

use super::{
    Address, Error, Node, Result,
    topology::{SLOTS, UNSERVED},
};

/// How long the other Sentinels get after the first has answered.
const SENTINEL_GRACE: Duration = Duration::from_millis(25);

/// A topology before its addresses have become nodes.
pub(super) struct Survey {
    pub primaries: Vec<Address>,
    /// Cluster replicas: they can be asked when their primary is gone.
    pub replicas: Vec<Address>,
    pub slots: Option<Box<[u16]>>,
    pub version: u32,
    pub failing_over: bool,
}

impl Survey {
    fn single(primary: Address) -> Self {
        Self {
            primaries: vec![primary],
            replicas: Vec::new(),
            slots: None,
            version: 0,
            failing_over: false,
        }
    }
}

/// Takes the view of whichever node answers first.
pub(super) async fn ask_nodes(nodes: &[Node]) -> Result<Survey> {
    let (survey, _) = select_ok(nodes.iter().map(|node| Box::pin(ask_node(node)))).await?;
    Ok(survey)
}

async fn ask_node(node: &Node) -> Result<Survey> {
    let address = node.address();
    // HELLO needs no permission. A proxy that does not know it stands for a single server.
    let hello = match node.call(cmd("HELLO").arg(2)).await {
        Ok(reply) => fields(reply),
        Err(error @ Error::Server { .. }) if !error.is_transient() => {
            node.call(&cmd("PING")).await?;
            HashMap::new()
        }
        Err(error) => return Err(error),
    };
    match hello.get("mode").map(String::as_str) {
        Some("sentinel") => Err(Error::Invalid(format!(
            "{address} is a Sentinel: use redis+sentinel://{address}/SERVICE"
        ))),
        Some("cluster") => {
            let version = hello
                .get("version")
                .and_then(|text| text.split('.').next()?.parse().ok());
            let reply = node.call(cmd("CLUSTER").arg("SLOTS")).await?;
            read_slots(address, reply, version.unwrap_or(0))
                .ok_or_else(|| Error::unexpected_reply(address, "CLUSTER SLOTS"))
        }
        _ => Ok(Survey::single(address.clone())),
    }
}

fn read_slots(asked: &Address, reply: Value, version: u32) -> Option<Survey> {
    let mut ranges = Vec::new();
    let mut replicas = Vec::new();
    for range in reply.as_sequence()? {
        let [Value::Int(first), Value::Int(last), members @ ..] = range.as_sequence()? else {
            return None;
        };
        let mut members = members.iter().filter_map(|member| {
            let [host, port, ..] = member.as_sequence()? else {
                return None;
            };
            let host = String::from_redis_value_ref(host).unwrap_or_default();
            Some(asked.sibling(&host, u16::from_redis_value_ref(port).ok()?))
        });
        ranges.push((*first as usize..=*last as usize, members.next()?));
        replicas.extend(members);
    }
    let mut primaries: Vec<_> = ranges.iter().map(|(_, primary)| primary.clone()).collect();
    for addresses in [&mut primaries, &mut replicas] {
        addresses.sort();
        addresses.dedup();
    }
    let mut slots = vec![UNSERVED; SLOTS].into_boxed_slice();
    for (range, primary) in ranges {
        slots
            .get_mut(range)?
            .fill(primaries.binary_search(&primary).ok()? as u16);
    }
    Some(Survey {
        primaries,
        replicas,
        slots: Some(slots),
        version,
        failing_over: false,
    })
}

/// Takes the answer with the highest epoch: around a failover, Sentinels disagree.
pub(super) async fn ask_sentinels(sentinels: &[Node], service: &str) -> Result<Survey> {
    let mut answers: FuturesUnordered<_> = sentinels
        .iter()
        .map(|sentinel| ask_sentinel(sentinel, service))
        .collect();
    let mut best = answers
        .next()
        .await
        .expect("a URL names at least one Sentinel");
    while best.is_err() {
        let Some(answer) = answers.next().await else {
            break;
        };
        // A refusal or an unknown service says more than a Sentinel that is down.
        if !matches!(answer, Err(Error::Unreachable(_))) {
            best = answer;
        }
    }
    let mut best = best?;
    let _ = tokio::time::timeout(SENTINEL_GRACE, async {
        while let Some(answer) = answers.next().await {
            if let Some(newer) = answer.ok().filter(|(epoch, survey)| {
                (*epoch, survey.failing_over) > (best.0, best.1.failing_over)
            }) {
                best = newer;
            }
        }
    })
    .await;
    Ok(best.1)
}

async fn ask_sentinel(sentinel: &Node, service: &str) -> Result<(u64, Survey)> {
    let address = sentinel.address();
    let mut questions = pipe();
    questions.cmd("SENTINEL").arg("MASTER").arg(service);
    questions
        .cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(service);
    let mut replies = sentinel.pipeline(&questions).await?;
    let (primary, details) = (
        replies.pop().unwrap_or_default(),
        replies.pop().unwrap_or_default(),
    );
    let details = fields(details);
    let detail = |name: &str| details.get(name).map_or("", String::as_str);
    match primary {
        Value::Nil => Err(Error::Invalid(format!(
            "the Sentinel at {address} knows no service named {service:?}"
        ))),
        Value::ServerError(error) => Err(match Error::from_reply(address, &error) {
            Error::Refused(cause) => Error::Refused(format!(
                "{cause} (a Sentinel's own password is the URL option sentinel_password)"
            )),
            error if error.code() == Some("ERR") => {
                Error::Invalid(format!("{address} is not a Sentinel: {error}"))
            }
            error => error,
        }),
        reply => match <(String, u16)>::from_redis_value(reply) {
            Ok((host, port)) => {
                // The details name the old primary until the failover is over. The address changes
                // as soon as the new one has been promoted.
                let failing_over = detail("flags").contains("failover_in_progress")
                    && detail("ip") == host
                    && detail("port") == port.to_string();
                let survey = Survey {
                    failing_over,
                    ..Survey::single(address.sibling(&host, port))
                };
                Ok((detail("config-epoch").parse().unwrap_or(0), survey))
            }
            Err(_) => Err(Error::unexpected_reply(address, "SENTINEL")),
        },
    }
}

/// The textual entries of a map reply.
fn fields(reply: Value) -> HashMap<String, String> {
    let text = |value| String::from_redis_value(value).ok();
    let pairs = reply.into_map_iter().into_iter().flatten();
    pairs
        .filter_map(|(name, value)| Some((text(name)?, text(value)?)))
        .collect()
}
