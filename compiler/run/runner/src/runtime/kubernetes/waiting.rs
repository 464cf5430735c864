//! Waits for a Job's pod to run, and says why it does not.

use std::time::{Duration, Instant};

use envc_error::{Error, Result};
use envc_reporter::waiting_for;
use serde_json::Value;

use super::kubectl::{Kubectl, list};
use super::manifest::LABEL;

/// A node refuses a pull while it has many under way, and tries again after ten seconds.
const PULL_PATIENCE: Duration = Duration::from_secs(30);
/// A node reports a pod's end some seconds after its streams have closed.
const END_PATIENCE: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
enum Stage {
    Running,
    /// The text completes "Waiting for …".
    Waiting(String),
    CannotPull,
    Failed {
        reason: String,
        help: &'static str,
    },
}

/// The pod, as the cluster has stored it.
pub(super) fn for_pod(
    kubectl: &Kubectl,
    job: &str,
    timeout: Duration,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Value> {
    let began = Instant::now();
    let (mut pod, mut stage) = (Value::Null, Stage::Waiting("the Job to make its pod".into()));
    let error = loop {
        let (what, since) = (stage.awaited().to_owned(), Instant::now());
        let is_unpullable =
            |it: &Stage| *it == Stage::CannotPull && since.elapsed() > PULL_PATIENCE;
        let must_stop = || is_cancelled() || began.elapsed() > timeout;
        let next = waiting_for(&what, || {
            loop {
                let next;
                (pod, next) = look(kubectl, job)?;
                if next != stage || is_unpullable(&next) || must_stop() {
                    return Result::<Stage>::Ok(next);
                }
                std::thread::sleep((began.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            }
        })?;
        if is_cancelled() {
            return Err(Error::outside("the task was stopped before it began"));
        }
        match &next {
            Stage::Running => return Ok(pod),
            Stage::Failed { reason, help } => break Error::outside(reason).help(help),
            Stage::CannotPull if next == stage => {
                break Error::outside("the node cannot pull the image (ImagePullBackOff)").help(
                    "the nodes must reach its registry, and the namespace's `default` service account must have a pull secret for a private one",
                );
            }
            Stage::CannotPull | Stage::Waiting(_) if began.elapsed() > timeout => {
                let (limit, what) = (timeout.as_secs(), next.awaited());
                break Error::outside(format!("gave up after {limit} s of waiting for {what}"))
                    .help("ask for less in `resources`, or set ENVC_BOOT_SECONDS to wait longer");
            }
            Stage::CannotPull | Stage::Waiting(_) => stage = next,
        }
    };
    // The error stands without them.
    let events = pod["metadata"]["name"].as_str().and_then(|name| warnings(kubectl, name).ok());
    Err(error.details(events.unwrap_or_default()))
}

pub(super) fn for_end(kubectl: &Kubectl, job: &str) {
    let began = Instant::now();
    let is_running = |pod: Value| !pod.is_null() && ending(&pod).is_none();
    while find_pod(kubectl, job).is_ok_and(is_running) && began.elapsed() < END_PATIENCE {
        std::thread::sleep(SHORTEST_PAUSE);
    }
}

/// Why the cluster has ended a pod that was running, if it has.
pub(super) fn why_it_ended(kubectl: &Kubectl, job: &str) -> Option<String> {
    let pod = find_pod(kubectl, job).ok()?;
    if pod.is_null() {
        return Some("the pod was deleted".into());
    }
    ending(&pod).map(|reason| match &*reason {
        "OOMKilled" => format!("{reason}, so the task needs a higher `memory` in `resources`"),
        _ => reason,
    })
}

fn find_pod(kubectl: &Kubectl, job: &str) -> Result<Value> {
    let pods = kubectl.json(&["get", "pods", &format!("--selector={LABEL}={job}")], None)?;
    Ok(pods["items"][0].clone())
}

fn look(kubectl: &Kubectl, job: &str) -> Result<(Value, Stage)> {
    let pod = find_pod(kubectl, job)?;
    let stage = if pod.is_null() { of_job(warnings(kubectl, job)?.last()) } else { of_pod(&pod) };
    Ok((pod, stage))
}

fn warnings(kubectl: &Kubectl, name: &str) -> Result<Vec<String>> {
    let selector = format!("--field-selector=type=Warning,involvedObject.name={name}");
    let events = kubectl.json(&["get", "events", &selector], None)?;
    Ok(list(&events["items"]).filter_map(explained).collect())
}

/// A cluster accepts a Job whose pod it will refuse, and then says so only in an event.
fn of_job(warning: Option<&String>) -> Stage {
    let Some(warning) = warning else { return Stage::Waiting("the Job to make its pod".into()) };
    // Other pods may end, and a new namespace gets its account and its quota's totals a little late.
    let passing =
        ["exceeded quota", "status unknown for quota", "error looking up service account"];
    if let Some(start) = passing.iter().find_map(|text| warning.find(text)) {
        return Stage::Waiting(format!("the namespace to admit the pod ({})", &warning[start..]));
    }
    let help = if warning.contains("violates PodSecurity") {
        "the pod starts as root with NET_ADMIN, to cut its own network; set ENVC_KUBE_NAMESPACE to a namespace that admits that"
    } else if warning.contains("RuntimeClass") {
        "`kubectl get runtimeclasses` lists those that ENVC_KUBE_RUNTIME_CLASS can name"
    } else {
        "set what it asks for in `resources`, or set ENVC_KUBE_NAMESPACE to another namespace"
    };
    Stage::Failed { reason: format!("the cluster refused the pod: {warning}"), help }
}

fn of_pod(pod: &Value) -> Stage {
    let (status, help) = (&pod["status"], "the cluster's administrator can tell more from that");
    if let Some(reason) = ending(pod) {
        return Stage::Failed {
            reason: format!("the pod ended before the task began: {reason}"),
            help,
        };
    }
    let state = &status["containerStatuses"][0]["state"];
    if state["running"].is_object() {
        return Stage::Running;
    }
    let unplaced = |it: &&Value| it["type"] == "PodScheduled" && it["status"] == "False";
    if let Some(reason) = list(&status["conditions"]).find(unplaced).and_then(explained) {
        return Stage::Waiting(format!("a node ({reason})"));
    }
    match state["waiting"]["reason"].as_str() {
        None | Some("ContainerCreating" | "PodInitializing") => {
            Stage::Waiting("a node to pull the image and start the pod".into())
        }
        Some("ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable") => Stage::CannotPull,
        Some(_) => {
            let reason = explained(&state["waiting"]).unwrap_or_default();
            Stage::Failed { reason: format!("the pod cannot start: {reason}"), help }
        }
    }
}

fn ending(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let disruption = list(&status["conditions"]).find(|it| it["type"] == "DisruptionTarget");
    let disruption = disruption.filter(|it| it["status"] == "True");
    let ends = [status, &status["containerStatuses"][0]["state"]["terminated"]];
    let is_deleted = pod["metadata"]["deletionTimestamp"].is_string();
    let reason = disruption.into_iter().chain(ends).find_map(explained);
    reason.or_else(|| is_deleted.then(|| "the pod was deleted".into()))
}

/// The `reason` and the `message` of an event, a condition or a state.
fn explained(object: &Value) -> Option<String> {
    let reason = object["reason"].as_str()?;
    Some(object["message"].as_str().map_or(reason.into(), |message| format!("{reason}: {message}")))
}

impl Stage {
    fn awaited(&self) -> &str {
        match self {
            Self::Waiting(what) => what,
            Self::CannotPull => "the node to try the image again (ImagePullBackOff)",
            Self::Running | Self::Failed { .. } => "the pod",
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn in_state(state: Value) -> Stage {
        of_pod(&json!({ "status": { "containerStatuses": [{ "state": state }] } }))
    }

    fn fails_with(stage: &Stage, text: &str) -> bool {
        matches!(stage, Stage::Failed { reason, .. } if reason.contains(text))
    }

    #[test]
    fn what_may_pass_is_waited_for_and_the_rest_is_an_error() {
        assert_eq!(in_state(json!({ "running": {} })), Stage::Running);
        assert_eq!(in_state(json!({ "waiting": { "reason": "ErrImagePull" } })), Stage::CannotPull);
        let broken = json!({ "waiting": { "reason": "CreateContainerError", "message": "no" } });
        assert!(fails_with(&in_state(broken), "CreateContainerError: no"));
        assert!(fails_with(&in_state(json!({ "terminated": { "reason": "OOMKilled" } })), "OOM"));
        assert!(fails_with(&of_pod(&json!({ "status": { "reason": "Evicted" } })), "Evicted"));

        let full = json!({ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" });
        let stage = of_pod(&json!({ "status": { "conditions": [full] } }));
        assert_eq!(stage.awaited(), "a node (Unschedulable)");

        let after = |text: &str| of_job(Some(&format!("pods \"a-x1\" is forbidden: {text}")));
        let what = "the namespace to admit the pod (exceeded quota: few)";
        assert_eq!(after("exceeded quota: few").awaited(), what);
        assert!(fails_with(&after("failed quota: must specify limits.cpu"), "limits.cpu"));
    }
}
