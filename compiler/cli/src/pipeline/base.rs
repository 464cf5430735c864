//! The image that `from` names.

use envc_error::{Error, Result};
use envc_fetch::Fetcher;
use envc_resolve::{Installed, Request};
use envc_schema::lock::LockedBase;

pub(super) fn lock(
    _: &Request,
    _: Option<&LockedBase>,
    _: &Fetcher,
) -> Result<(LockedBase, Option<Installed>)> {
    Err(Error::input("this version of envc cannot build `from`").about("image.from"))
}
