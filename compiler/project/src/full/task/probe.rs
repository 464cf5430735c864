//! Starts a throw-away task against canaries, to see which promises hold.

use std::fs;

use envc_error::Context;
use envc_pipeline::placed;
use envc_runner::probe::{TrialResult, probe};

use super::guest::{self, PreparedImage};
use crate::{Approval, Failure, Machine, Project, Reporter};

const PLAINEST: &str = "envc 1\nenvironment probe {\n    image { debian trixie; apt git }\n}\n";

impl<'a> Project<'a> {
    /// An environment that grants nothing. It is in the state folder, so that its lock and its image last.
    pub fn plainest(machine: &'a Machine, reporter: &'a dyn Reporter) -> Result<Self, Failure> {
        let file = machine.state_folder()?.join("probe/envc.kdl");
        fs::create_dir_all(file.with_file_name(".git"))
            .and_then(|()| fs::write(&file, PLAINEST))
            .could_not("write in the state folder")?;
        Self::open(&file, None, machine, reporter)
    }

    /// `approval` is for the steps of its build.
    pub fn probe(
        &self,
        runtime: Option<&str>,
        approval: Approval,
    ) -> Result<Vec<TrialResult>, Failure> {
        self.check()?;
        self.with_sources(|| {
            let runtime = guest::runtime(runtime, &self.selection)?;
            let (tasks, store) =
                (super::open(self.machine, self.reporter)?, self.machine.open_store()?);
            let image = PreparedImage::prepare(self, runtime, approval, false, store, &tasks)?;
            probe(&image.options(), &tasks).map_err(|error| placed(error, image.locked.environment))
        })
    }
}
