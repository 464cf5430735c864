//! One repository: its manifests, and the login for every request to it.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use envc_error::{Error, Result};
use envc_fetch::{Http, HttpFailure};
use envc_store::{Blob, Digest, Store};

use crate::credentials::{self, Credential};
use crate::manifest::check_small;
use crate::session::{Session, body};
use crate::{Access, Client, Descriptor, Manifest, Reference};

pub struct Repository<'a> {
    pub(crate) store: &'a Store,
    reference: Reference,
    access: Access,
    http: Arc<Http>,
    credential: OnceLock<Result<Option<Credential>>>,
    session: Mutex<Option<Arc<Session>>>,
}

impl<'a> Client<'a> {
    /// It connects on first use.
    pub fn repository(&self, reference: &Reference, access: Access) -> Repository<'a> {
        let (reference, http) = (reference.clone(), Http::new(&self.settings).into());
        let (credential, session) = Default::default();
        Repository { store: self.store, reference, access, http, credential, session }
    }
}

impl Repository<'_> {
    pub fn name(&self) -> String {
        self.reference.repository()
    }

    /// Fetches the manifest or index that `reference` names.
    pub fn named(&self, reference: &Reference) -> Result<Descriptor> {
        let found = match reference.digest {
            Some(digest) => self.fetch_manifest(&digest.to_string(), Some(digest))?,
            None => self.tagged(reference.tag_or_latest())?,
        };
        found.ok_or_else(|| {
            Error::outside(format!("{reference} does not exist")).help("check its name and its tag")
        })
    }

    pub fn tagged(&self, tag: &str) -> Result<Option<Descriptor>> {
        self.fetch_manifest(tag, None)
    }

    /// Reads a manifest, after fetching it if the store lacks it.
    pub fn manifest(&self, blob: Blob) -> Result<Manifest> {
        check_small(blob)?;
        if !self.store.has(blob) {
            let found = self.fetch_manifest(&blob.digest.to_string(), Some(blob.digest))?;
            let found = found.ok_or_else(|| self.lacks(blob.digest))?;
            if found.size != blob.size {
                let message =
                    format!("{} has {} bytes, not {}", blob.digest, found.size, blob.size);
                return Err(Error::outside(message).help("what refers to it is damaged"));
            }
        }
        Manifest::read(self.store, blob)
    }

    fn fetch_manifest(&self, name: &str, expected: Option<Digest>) -> Result<Option<Descriptor>> {
        self.retrying(&format!("fetch {name} from"), |session| {
            let response = session.get(&format!("manifests/{name}"))?;
            let claimed = response.headers().get("docker-content-digest");
            let claimed = claimed.and_then(|v| Digest::try_from(v.to_str().ok()?.to_owned()).ok());
            let bytes = body(response)?;
            // Docker's schema 1 never matches its digest, and deserves its own message.
            let manifest = Manifest::parse(&bytes)?;
            let found = Digest::of(&bytes);
            match expected.or(claimed).filter(|expected| *expected != found) {
                Some(expected) => Err(self.wrong_digest(expected, found).into()),
                None => Ok(manifest.descriptor(self.store.put(&bytes)?)),
            }
        })
    }

    /// `None` means that the registry has no such thing. `action` goes before the name.
    pub(crate) fn retrying<T>(
        &self,
        action: &str,
        mut attempt: impl FnMut(&Session) -> Result<T, HttpFailure>,
    ) -> Result<Option<T>> {
        let failed =
            |cause: &str| Error::outside(format!("could not {action} {}: {cause}", self.name()));
        if self.http.offline {
            return Err(failed("--offline is set").help("run it once without --offline"));
        }
        let logged_in = || {
            let shared = self.session()?;
            match attempt(&shared) {
                Err(HttpFailure::Unauthorized(_)) => {}
                outcome => return outcome,
            }
            // A token may end before its time. No other transfer can use the new one up before this
            // one has tried it, so a second refusal is final.
            let fresh = self.log_in(true)?;
            let outcome = attempt(&fresh);
            *self.current() = Some(fresh);
            outcome
        };
        match self.http.retry(&self.reference.registry, logged_in) {
            Ok(value) => Ok(Some(value)),
            Err(HttpFailure::NotFound) => Ok(None),
            Err(HttpFailure::Unauthorized(_)) => Err(self.refusal()),
            Err(HttpFailure::Other(error)) => Err(error),
            Err(HttpFailure::Rejected(cause)) => {
                Err(failed(&cause).help("check the reference, and the registry's log"))
            }
            Err(HttpFailure::Temporary { cause, .. }) => {
                Err(failed(&cause).help("check the address, or try again later"))
            }
        }
    }

    fn current(&self) -> MutexGuard<'_, Option<Arc<Session>>> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn session(&self) -> Result<Arc<Session>, HttpFailure> {
        let mut current = self.current();
        if let Some(open) = current.as_ref().filter(|open| !open.is_expiring()) {
            return Ok(open.clone());
        }
        let fresh = self.log_in(current.is_some())?;
        Ok(current.insert(fresh).clone())
    }

    fn log_in(&self, is_needed: bool) -> Result<Arc<Session>, HttpFailure> {
        let credential = || {
            let find = || credentials::find(&self.reference);
            self.credential.get_or_init(find).as_ref().map(Option::as_ref).map_err(Error::clone)
        };
        Session::open(self.http.clone(), &self.reference, self.access, is_needed, credential)
            .map(Arc::new)
    }

    fn refusal(&self) -> Error {
        let (name, registry) = (self.name(), &self.reference.registry);
        let verb = if self.access == Access::Push { "push" } else { "pull" };
        let message = match self.credential.get() {
            Some(Ok(Some(Credential { file, .. }))) => {
                format!("{name} refused the login from {} for a {verb}", file.display())
            }
            _ => format!("{name} refused a {verb} without a login"),
        };
        Error::outside(message).help(format!(
            "check the name, and run `docker login {registry}` or `podman login {registry}`"
        ))
    }

    pub(crate) fn lacks(&self, digest: Digest) -> Error {
        Error::outside(format!("{} does not have {digest}", self.name()))
            .help("it may have been deleted there; push it again, or move to a newer image")
    }

    pub(crate) fn wrong_digest(&self, expected: Digest, found: Digest) -> Error {
        Error::outside(format!("{} sent content with the wrong digest", self.name()))
            .details([format!("expected {expected}"), format!("received {found}")])
            .help("it was damaged or replaced, and was not kept; push it again")
    }
}
