//! Applies the rules to the files that have been read, on several cores if there are many.

use std::path::PathBuf;
use std::{panic, thread};

use envc_facts::{Checkout, Surveys};
use envc_lints::{Inputs, Judgement, Policies, Target};
use envc_report::PolicyInForce;
use envc_schema::model::{Date, Definition};
use envc_schema::{Disk, Files, Repository, Sources};

use crate::load::Judged;

/// Each thread makes its own walks of the tree, so it needs enough to do.
const FILES_FOR_A_THREAD: usize = 16;
const MOST_THREADS: usize = 8;
/// As much as the main thread has, for which the limits on nesting are set.
const STACK_BYTES: usize = 8 << 20;

/// A file that has been read.
pub(crate) enum Stage {
    Done(Box<Judged>),
    Ready(Box<Ready>),
}

/// A valid definition, whose check adds nothing more to the sources.
pub(crate) struct Ready {
    pub definition: Definition,
    pub root: PathBuf,
    pub policies: Policies,
    pub in_force: Vec<PolicyInForce>,
    pub today: Date,
    pub target: Option<Target>,
}

impl Stage {
    pub(crate) fn finish(self, files: &dyn Files, surveys: &Surveys, sources: &Sources) -> Judged {
        match self {
            Self::Done(judged) => *judged,
            Self::Ready(ready) => {
                let judgement = ready.judge(files, surveys, sources);
                let Ready { definition, in_force, .. } = *ready;
                Judged { definition: Some(definition), judgement, policies: in_force }
            }
        }
    }
}

impl Ready {
    fn judge(&self, files: &dyn Files, surveys: &Surveys, sources: &Sources) -> Judgement {
        let repository = Repository { files, root: self.root.clone() };
        let checkout = &Checkout::new(&repository).sharing(surveys);
        let (policies, today, target) = (&self.policies, self.today, self.target);
        envc_lints::check(&self.definition, &Inputs { sources, checkout, policies, today, target })
            .eased_without_agent(&self.definition)
    }
}

/// Finishes each of `stages`, which are about the disk. The results are in the same order.
pub(crate) fn finish_all(stages: Vec<Stage>, surveys: &Surveys, sources: &Sources) -> Vec<Judged> {
    let length = stages.len().div_ceil(threads(stages.len())).max(1);
    let mut stages = stages.into_iter().map(Some).collect::<Vec<_>>();
    let mut judged = Vec::from_iter(stages.iter().map(|_| None));
    let finish = |stages: &mut [Option<Stage>], out: &mut [Option<Judged>], surveys: &Surveys| {
        for (stage, out) in stages.iter_mut().zip(out) {
            if let Some(stage) = stage.take() {
                *out = Some(stage.finish(&Disk, surveys, sources));
            }
        }
    };
    thread::scope(|scope| {
        let mut parts = stages.chunks_mut(length).zip(judged.chunks_mut(length));
        let first = parts.next();
        let others = Vec::from_iter(parts.filter_map(|(stages, out)| {
            let work = move || finish(stages, out, &Surveys::default());
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok()
        }));
        if let Some((stages, out)) = first {
            finish(stages, out, surveys);
        }
        for other in others {
            other.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        }
    });
    // The part of a thread that could not be started is still to do.
    finish(&mut stages, &mut judged, surveys);
    judged.into_iter().flatten().collect()
}

fn threads(files: usize) -> usize {
    let wanted = (files / FILES_FOR_A_THREAD).min(MOST_THREADS);
    // musl's allocator has one lock, which the threads would spend their time waiting for.
    if wanted < 2 || cfg!(target_env = "musl") {
        return 1;
    }
    thread::available_parallelism().map_or(1, |cores| wanted.min(cores.get()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use crate::check::check;
    use crate::load::Options;

    #[test]
    fn many_files_get_the_findings_that_each_gets_alone() {
        let folder = tempfile::tempdir().unwrap();
        let paths = Vec::from_iter((0..40).map(|number| {
            let path = folder.path().join(format!("{number:02}/compose.yaml"));
            let service = format!("image: registry.example/a{number}:1, volumes: ['~/.ssh:/k']");
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, format!("services: {{ app: {{ {service} }} }}")).unwrap();
            path
        }));
        let said = |paths: &[std::path::PathBuf]| {
            let checked = check(paths, false, &Options::default());
            let each = checked.findings.iter();
            Vec::from_iter(
                each.map(|it| (checked.sources.get(it.span.file).path.clone(), it.message.clone())),
            )
        };
        let (mut together, mut alone) =
            (said(&paths), Vec::from_iter(paths.chunks(1).flat_map(said)));
        together.sort();
        alone.sort();
        assert!(alone.len() >= paths.len());
        assert_eq!(together, alone);
    }
}
