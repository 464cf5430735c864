//! Whatever goes wrong, a command ends in the right digest or one clear error, loses nothing, and
//! leaves nothing for the user to clear up. `tasks::faults` has the same for `run`.

mod full_disk;
pub(crate) mod kills;
mod like_apt;
mod servers;
mod store;

use crate::sharing::project;

/// The output of every kind of writer.
const BUILD: &str = "build --target oci,archive,bundle --out ../out";
