//! A task's name belongs to its repository.

use std::fs::File;
use std::path::Path;

use envc_error::{Context, Error, Result};

use super::owner::Claim;
use super::{StoredTask, Task, Tasks, id_of};
use crate::record::Record;

/// Where a name is looked for, if the repository at hand has no such task.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Among tasks whose repository is gone, and among all from outside any repository.
    Repository,
    Anywhere,
}

impl Tasks {
    /// `name` may also be `NAME.NUMBER`, which means one task wherever it is asked for.
    pub fn find(&self, name: &str, repository: &Path, scope: Scope) -> Result<Task> {
        Ok(self.lookup(name, repository, scope)??)
    }

    pub(super) fn lookup(&self, name: &str, repository: &Path, scope: Scope) -> Result<StoredTask> {
        let absent =
            || Error::input(format!("there is no task `{name}`")).help("`envc ls` lists them");
        if let Some((name, number)) = name.split_once('.')
            && let Ok(number) = number.parse()
        {
            return self.read(&id(checked(name)?, number)).ok_or_else(absent);
        }
        let mut named = self.named(name)?;
        if let Some(at) = claimed(&named, repository, &[Claim::Own, Claim::Inherited]) {
            return Ok(named.swap_remove(at));
        }
        let is_open = scope == Scope::Anywhere || !repository.join(".git").exists();
        match &named[..] {
            [] => Err(absent()),
            [Err(_)] => Ok(named.remove(0)),
            [Ok(task)] if is_open || task.record.owner().is_gone() => Ok(named.remove(0)),
            _ => Err(Error::input(format!("this repository has no task `{name}`"))
                .details(named.iter().map(described))
                .help("go to the repository that you mean, or add the number to the name")),
        }
    }

    /// The repository's newest task among those that are `wanted`.
    pub fn latest(
        &self,
        repository: &Path,
        wanted: impl Fn(&Record) -> bool,
    ) -> Result<Option<Task>> {
        let mut all = self.all()?;
        all.retain(|stored| stored.as_ref().is_ok_and(|task| wanted(&task.record)));
        let at = claimed(&all, repository, &[Claim::Own, Claim::Inherited]);
        Ok(at.map(|at| all.swap_remove(at)).transpose()?)
    }

    /// Holds the repository's task of this name, or a place for a new one. `start` gets the task
    /// that is there, if any, and makes the record that is saved.
    pub(crate) fn claim(
        &self,
        name: &str,
        repository: &Path,
        resumes: bool,
        start: impl FnOnce(Option<Task>) -> Result<Record>,
    ) -> Result<(Task, File)> {
        // Until the record is saved, nothing else says whose the place is.
        let choosing = File::open(self.root.join("tasks")).and_then(|it| it.lock().map(|()| it));
        let _choosing = choosing.could_not("lock the state folder")?;
        let named = self.named(name)?;
        let claims = if resumes { &[Claim::Own, Claim::Inherited][..] } else { &[Claim::Own] };
        let taken: Vec<_> = named.iter().map(id_of).collect();
        let id = match claimed(&named, repository, claims) {
            Some(at) => taken[at].clone(),
            None => {
                // One that cannot be read may be this repository's.
                named.into_iter().try_for_each(|stored| stored.map(drop))?;
                if resumes {
                    return Err(Error::input(format!("this repository has no task `{name}`"))
                        .help("`envc ls` lists the tasks; leave out --resume to start a new one"));
                }
                let mut ids = (1..).map(|number| id(name, number));
                ids.find(|id| !taken.contains(id)).unwrap_or_default()
            }
        };
        let running = || {
            Error::input(format!("the task `{name}` is running")).help(format!(
                "`envc attach {name}` shows it; `envc exec {name}` starts a command in it"
            ))
        };
        let lock = self.hold(&id)?.ok_or_else(running)?;
        let task = self.task(&id, start(self.read(&id).transpose()?)?);
        task.save().map(|()| (task, lock))
    }

    fn named(&self, name: &str) -> Result<Vec<StoredTask>> {
        let (name, mut ids) = (checked(name)?, self.ids("tasks")?);
        ids.retain(|id| id.split('.').next() == Some(name));
        ids.sort();
        Ok(ids.iter().filter_map(|id| self.read(id)).collect())
    }
}

/// The position of the last task to which `repository` has the best of `claims`.
fn claimed(tasks: &[StoredTask], repository: &Path, claims: &[Claim]) -> Option<usize> {
    claims.iter().find_map(|claim| {
        tasks.iter().rposition(|stored| {
            stored.as_ref().is_ok_and(|task| task.record.claim_of(repository) == *claim)
        })
    })
}

fn id(name: &str, number: u32) -> String {
    if number == 1 { name.into() } else { format!("{name}.{number}") }
}

fn described(stored: &StoredTask) -> String {
    let id = id_of(stored);
    let number = if id.contains('.') { "" } else { ".1" };
    match stored {
        Ok(task) => format!("{id}{number} belongs to {}", task.record.owner().root.display()),
        Err(_) => format!("{id}{number} cannot be read"),
    }
}

/// A name is part of a path and of a branch.
fn checked(name: &str) -> Result<&str> {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if name.len() > 64 || !name.split(['-', '_']).all(is_word) {
        return Err(Error::input(format!("`{name}` cannot be a task's name"))
            .help("use up to 64 letters and digits, with `-` or `_` between words"));
    }
    Ok(name)
}
