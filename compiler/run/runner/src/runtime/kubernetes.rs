//! A guest in the pod of a Kubernetes Job. The cluster sees no variable, secret or output.

mod kubectl;
mod manifest;
mod waiting;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use envc_error::Result;
use envc_lints::Target;
use envc_reporter::{Reporter, waiting_for};

use super::remote::{self, Container, Machine};
use super::{Driver, ImageForms, Runtime};
use crate::host_plan::HostPlan;
use crate::{TaskOptions, Tasks};
use kubectl::Kubectl;

pub(super) struct Kubernetes;

/// Where a Job goes. What is not set is left to kubectl and the cluster.
#[derive(Clone, Default)]
pub struct ClusterSettings {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub runtime_class: Option<String>,
}

struct Job {
    kubectl: Kubectl,
    runtime_class: Option<String>,
    /// The task's.
    timeout: Option<Duration>,
    /// Its name, once it runs.
    pod: OnceLock<String>,
}

impl Runtime for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn target(&self) -> Target {
        Target::POD
    }

    fn program(&self) -> Result<PathBuf> {
        Kubectl::program()
    }

    fn version_arguments(&self) -> &'static [&'static str] {
        &["version", "--client"]
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn needs_registry(&self) -> bool {
        true
    }

    fn reach(&self, cluster: &mut ClusterSettings) -> Result<()> {
        let kubectl = Kubectl::new(cluster)?;
        waiting_for("the cluster to say what you may do", || kubectl.check_rights())?;
        (cluster.context, cluster.namespace) = (kubectl.context, kubectl.namespace);
        Ok(())
    }

    fn prepare_image(
        &self,
        image: &dyn ImageForms,
        _: &Tasks,
        _: &dyn Reporter,
    ) -> Result<PathBuf> {
        image.in_registry().map(PathBuf::from)
    }

    fn drivers(&self, options: &TaskOptions, _: &Tasks) -> Result<Vec<Box<dyn Driver>>> {
        let job = Job {
            kubectl: Kubectl::new(&options.cluster)?,
            runtime_class: options.cluster.runtime_class.clone(),
            timeout: HostPlan::of(options.environment).timeout,
            pod: OnceLock::new(),
        };
        Ok(vec![remote::driver(Arc::new(job), self.target(), options)?])
    }
}

impl Machine for Job {
    fn gives_network(&self) -> bool {
        true
    }

    /// The pod may start before its policy exists, but holds nothing of the task's until later.
    fn start(&self, container: &Container, is_cancelled: &dyn Fn() -> bool) -> Result<()> {
        let create = |object| self.kubectl.json(&["create", "--filename=-"], Some(&object));
        let wanted = manifest::job(container, self.runtime_class.as_deref(), self.timeout);
        create(manifest::policy(&create(wanted)?))?;
        let Container { name, start_timeout, .. } = container;
        let pod = waiting::for_pod(&self.kubectl, name, *start_timeout, is_cancelled)?;
        manifest::check_admitted(&pod, container)?;
        _ = self.pod.set(pod["metadata"]["name"].as_str().unwrap_or_default().into());
        Ok(())
    }

    fn exec(&self, _: &Container, command: &[String]) -> Command {
        let (words, pod) = (self.kubectl.words(), self.pod.get());
        let mut exec = Command::new(&words[0]);
        exec.args(&words[1..]).args(["exec", "--stdin", "--container", manifest::CONTAINER]);
        exec.args(pod).arg("--").args(command);
        exec
    }

    /// The cluster then removes the pod and the policy, which the Job owns.
    fn remove(&self, Container { name, .. }: &Container) -> Result<()> {
        let words = ["delete", "jobs.batch", name, "--ignore-not-found", "--wait=false"];
        self.kubectl.run(&words, None).map(drop).map_err(|error| {
            error.help(format!("the Job {name} ends by itself, and the cluster then removes it"))
        })
    }

    fn await_end(&self, container: &Container) {
        waiting::for_end(&self.kubectl, &container.name);
    }

    fn explain_end(&self, container: &Container) -> Vec<String> {
        let reason = waiting::why_it_ended(&self.kubectl, &container.name);
        Vec::from_iter(reason.map(|reason| format!("the cluster says: {reason}")))
    }
}
