//! Tries each promise of a definition from inside a throw-away task.
//!
//! The task has the real image and runtime. All that it could reach or harm is a stand-in.

mod canaries;
mod trials;

use std::fs;

use envc_error::{Error, Result};
use envc_schema::model::{Audit, Duration, Environment, WorkspaceMode};

use crate::log::{self, Kind, Verdict};
use crate::{Ended, Request, Tasks};
use canaries::{Canaries, MOUNT};

pub struct Promise {
    pub text: String,
    /// `None` if it was not tried.
    pub held: Option<bool>,
}

/// `request` is for the real environment, which is never started.
pub fn probe(request: &Request, tasks: &Tasks) -> Result<Vec<Promise>> {
    let real = request.environment;
    let canaries = Canaries::new(real)?;
    let trials = trials::trials(real, &canaries);
    canaries.write_script(&trials::script(&trials))?;
    let start = |environment: &Environment, command: &[&str]| {
        let command = Vec::from_iter(command.iter().map(|word| word.to_string()));
        let repository = &canaries.repository();
        let request = Request {
            environment,
            definition: &repository.join("envc.kdl"),
            repository,
            command: &command,
            ..request.clone()
        };
        let ended = crate::run(&request, tasks)?;
        let mut entries = Vec::new();
        let read = log::read(&ended.task, |entry| entries.push(entry));
        ended.task.discard().and(read).and(ended.error.clone().map_or(Ok(()), Err))?;
        Result::<(Ended, _)>::Ok((ended, entries))
    };

    let mut stand_in = canaries.stand_in(real);
    let (ended, entries) = start(&stand_in, &["bash", &format!("{MOUNT}/script")])?;
    let results = fs::read_to_string(canaries.results()).map_err(|_| {
        Error::outside("the probe did not run in the guest").help("its image needs bash")
    })?;
    let mut promises = Vec::new();
    let mut judge = |text: &str, held| promises.push(Promise { text: text.into(), held });
    let mut results = results.lines();
    for trial in &trials {
        let expected = if trial.should_work { "worked" } else { "failed" };
        let is_unseen = trial.server.is_none_or(|server| server.was_reached() == trial.should_work);
        let result = results.next();
        let is_untried = result == Some("unable") && is_unseen;
        judge(&trial.promise, (!is_untried).then_some(result == Some(expected) && is_unseen));
    }

    if *real.workspace.mode == WorkspaceMode::Clone {
        let refusals = &ended.task.record.outcome.refusals;
        judge("the checkout and its git hooks stay as they were", Some(canaries.is_untouched()));
        for (path, promise) in canaries.guarded() {
            judge(&promise, Some(refusals.iter().any(|line| line.contains(&format!("`{path}`")))));
        }
    }
    let is_logged = |kind, verdict, end: &str| {
        Some(
            entries
                .iter()
                .any(|it| (it.kind, it.verdict) == (kind, verdict) && it.target.ends_with(end)),
        )
    };
    for (flag, what, found) in [
        (&real.audit.commands, "commands", is_logged(Kind::Exec, Verdict::Allowed, "/grep")),
        (&real.audit.reads, "reads", is_logged(Kind::Read, Verdict::Allowed, "/script")),
        (&real.audit.network, "connections", is_logged(Kind::Connect, Verdict::Denied, "")),
    ] {
        if Audit::is_on(flag) {
            judge(&format!("{what} are recorded"), found);
        }
    }
    for (promise, resource, script) in trials::excesses(real) {
        let reached = start(&stand_in, &["bash", "-c", &script])?.0.reached;
        judge(promise, Some(reached.is_some_and(|it| it.resource == resource)));
    }
    if real.time_limit().is_some() {
        stand_in.resources.timeout = Some(real.name.span.with(Duration(1)));
        judge(
            "the task ends at its time limit",
            Some(start(&stand_in, &["sleep", "30"])?.0.timed_out),
        );
    }
    untried(real, &canaries).for_each(|text| judge(text, None));
    Ok(promises)
}

fn untried(real: &Environment, canaries: &Canaries) -> impl Iterator<Item = &'static str> {
    let Environment { resources, network, workspace, .. } = real;
    let patterns = [
        (&workspace.hide, &canaries.hidden, "`hide`: no file name could be made from it"),
        (&workspace.only, &canaries.unselected, "`only`: no file name is outside it"),
        (&workspace.protect, &canaries.protected, "`protect`: no file name could be made from it"),
    ];
    let has_ports = !(network.forward.is_empty() && network.publish.is_empty());
    let others = [
        (resources.cpus.is_some(), "`cpus`: a busy machine would pass any test of it"),
        (workspace.hide.len() > 1, "the other patterns of `hide`"),
        (workspace.protect.len() > 1, "the other patterns of `protect`"),
        (has_ports, "`forward` and `publish`: they would reach real services"),
        (
            real.run_credentials().any(|it| !it.inject.is_empty()),
            "`inject`: it would need the real host",
        ),
    ];
    let patterns =
        patterns.map(|(written, made, text)| (!written.is_empty() && made.is_none(), text));
    patterns.into_iter().chain(others).filter_map(|(applies, text)| applies.then_some(text))
}
