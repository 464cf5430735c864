//! More rules for a gateway that is serving. Only the host's side calls this: nothing that a guest
//! sends leads here.

use std::sync::Arc;

use envc_error::Result;
use envc_sandbox::locked;
use envc_schema::model::HostAccess;

use crate::Gateway;
use crate::authority::Authority;
use crate::desk::Desk;

impl Gateway {
    /// Lets the guest ask for more, and names `envc allow TASK` in refusals. Call it before the guest
    /// is set up, which must trust the authority even if no rule needs one yet.
    pub fn belong_to_task(&self, name: &str) -> Result<()> {
        if self.shared.authority.get().is_none() {
            _ = self.shared.authority.set(Authority::new()?);
        }
        self.shared.desk.get_or_init(|| Arc::new(Desk::new(name)));
        Ok(())
    }

    /// Adds rules, for every later lookup and request. If `record` fails, nothing changes.
    pub fn widen(&self, more: &[HostAccess], record: impl FnOnce() -> Result<()>) -> Result<()> {
        self.shared.upstream.read_proxies(&self.shared.masker)?;
        record()?;
        let mut policy = locked(&self.shared.policy);
        *policy = Arc::new(policy.with(more));
        Ok(())
    }

    /// The lines that [`Gateway::widen`] has added.
    pub fn added(&self) -> Vec<String> {
        self.shared.policy().added.clone()
    }
}
