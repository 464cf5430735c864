//! Whatever goes wrong, a command ends in the right digest or one clear error, loses nothing, and
//! leaves nothing for the user to clear up. `tasks::faults` has the same for `run`.

mod full_disk;
pub(crate) mod kills;
mod servers;
mod store;

use crate::project::{Project, Ran};
use crate::sharing::project;

/// The output of every kind of writer.
const BUILD: &str = "build --target oci,archive,bundle --out ../out";

impl Ran {
    #[track_caller]
    pub(crate) fn fails_clearly(self, phrases: &[&str]) {
        let Self { stderr, .. } = self.fails(3, phrases);
        assert_eq!(stderr.matches("error:").count(), 1, "{stderr}");
        assert!(stderr.contains("fix:") && !stderr.contains("panicked"), "{stderr}");
    }
}

impl Project {
    /// Each file with its hash, and each folder.
    fn contents(&self, folders: &str) -> String {
        let script = "-type f -exec sha256sum {} + -o -print | sort";
        self.shell(&format!("find {folders} {script}")).succeeds().stdout
    }
}
