//! Tries each promise of a definition from inside a throw-away task.
//!
//! The task has the real image and runtime. All that it could reach or harm is a stand-in.

mod canaries;
mod fronting;
mod trials;

use envc_error::{Error, Result};
use envc_schema::model::{Duration, Environment};

use crate::{Ended, TaskOptions, Tasks, log};
use canaries::{Canaries, MOUNT};
use trials::Trial;

pub struct TrialResult {
    pub text: String,
    /// `None` if it was not tried.
    pub held: Option<bool>,
}

/// `options` is for the real environment, which is never started.
pub fn probe(options: &TaskOptions, tasks: &Tasks) -> Result<Vec<TrialResult>> {
    let real = options.environment;
    let canaries = Canaries::new(real)?;
    let trials = trials::trials(real, &canaries, options.runtime.target());
    canaries.write_script(&trials::script(&trials, canaries.results.port))?;
    let start = |environment: &Environment, command: &[&str]| {
        let command = Vec::from_iter(command.iter().map(|word| word.to_string()));
        let repository = &canaries.repository();
        let options = TaskOptions {
            environment,
            definition: &repository.join("envc.kdl"),
            repository,
            command: &command,
            ..options.clone()
        };
        let ended = crate::run(&options, tasks)?;
        let mut entries = Vec::new();
        let read = log::read(&ended.task, |entry| entries.push(entry));
        ended.task.discard().and(read).and(ended.error.clone().map_or(Ok(()), Err))?;
        Result::<(Ended, _)>::Ok((ended, entries))
    };

    let stand_in = canaries.stand_in(real);
    let (ended, entries) = start(&stand_in, &["bash", &format!("{MOUNT}/script")])?;
    let results = canaries.results.heard.get().ok_or_else(|| {
        Error::outside("the probe did not run in the guest").help("its image needs bash")
    })?;
    let mut results = results.iter().map(String::as_str);
    let mut holds = |trial: &Trial| {
        Ok(Some(match trial {
            Trial::Attempt(_, server) => {
                let should_work = server.is_some_and(|server| server.is_allowed);
                let is_as_expected = server.is_none_or(|it| it.was_reached() == should_work);
                match results.next() {
                    Some("unable") if is_as_expected => return Ok(None),
                    result => {
                        is_as_expected
                            && result == Some(if should_work { "worked" } else { "failed" })
                    }
                }
            }
            Trial::Unresolved(_) => results.next() == Some("failed") && ended.lookups == 0,
            Trial::Fronting(_) => results.next().is_some() && canaries.fronting.was_refused(),
            Trial::CheckoutUntouched => canaries.is_untouched(),
            Trial::ChangeRefused(path) => {
                let refusals = &ended.task.record.outcome.refusals;
                refusals.iter().any(|line| line.contains(&format!("`{path}`")))
            }
            Trial::Logged(kind, verdict, end) => entries
                .iter()
                .any(|it| (it.kind, it.verdict) == (*kind, *verdict) && it.target.ends_with(end)),
            Trial::Excess(resource, script) => {
                let reached = start(&stand_in, &["bash", "-c", script])?.0.reached;
                reached.is_some_and(|it| it.resource == *resource)
            }
            Trial::TimesOut => {
                let mut brief = stand_in.clone();
                brief.resources.timeout = Some(real.name.span.with(Duration(1)));
                start(&brief, &["sleep", "30"])?.0.timed_out
            }
            Trial::Untried => return Ok(None),
        }))
    };
    let judge = |(text, trial)| holds(&trial).map(|held| TrialResult { text, held });
    trials.into_iter().map(judge).collect()
}
