//! The gateways of a build's steps. They run in envc itself, outside the worker.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use envc_error::{Error, Result};
use envc_gateway::{Event, EventKind, Gateway, Spec, Tape, TapeMode, WritablePaths};
use envc_image::{Access, STEP_CERTIFICATES};
use envc_sandbox::PROXY_PORT;
use envc_schema::Spanned;
use envc_schema::lock::Reply;
use envc_schema::model::{Allow, Credential, Environment, Network, Registry, Step};
use envc_store::Store;
use url::Url;

use crate::{GuestSources, Locked};

const MOST_REFUSALS: usize = 10;

const RECORD_AGAIN: &str = "a recorded step gets only what the lock has; if a server has changed \
    or dropped a file, or the step now asks for others, run `envc lock --update`";

type Refusals = Arc<Mutex<BTreeSet<String>>>;

/// What a step or a recipe may use.
pub(crate) struct Grants<'a> {
    pub(crate) allow: &'a [Spanned<Allow>],
    pub(crate) credentials: Vec<Credential>,
    pub(crate) tape: Option<TapeMode>,
}

impl<'a> Grants<'a> {
    pub(crate) fn of_step(
        step: &'a Step,
        environment: &Environment,
        tape: Option<TapeMode>,
    ) -> Self {
        let credentials = environment.build_credentials().map(|each| each.value.clone()).collect();
        Self { allow: &step.allow, credentials, tape }
    }
}

struct Opened {
    gateway: Gateway,
    refusals: Refusals,
    tape: Option<Arc<Tape>>,
    is_recipe: bool,
    is_replay: bool,
}

pub(crate) struct Gateways {
    by_stage: BTreeMap<usize, Opened>,
    writable: WritablePaths,
}

impl Gateways {
    pub(crate) fn new(writable: WritablePaths) -> Self {
        Self { by_stage: BTreeMap::new(), writable }
    }

    /// Reads the credentials, and gives what the step needs to use its gateway.
    pub(crate) fn open(
        &mut self,
        stage: usize,
        Grants { allow, credentials, tape }: Grants,
        locked: &Locked,
        store: &Store,
    ) -> Result<Access> {
        let is_recipe = matches!(tape, Some(TapeMode::Learn));
        let is_replay = matches!(tape, Some(TapeMode::Replay { .. }));
        let GuestSources { registries, mut variables, files: mut settings } =
            locked.sources_for(allow, is_recipe)?;
        let deny = locked.environment.network.deny.clone();
        let mut network = Network { allow: allow.to_vec(), deny, ..Network::default() };
        for rule in network.allow.iter_mut().filter(|_| tape.is_some() && !is_recipe) {
            // A rule with no limit would also pass other protocols, round the recording.
            if let Allow::Host(access) = &mut rule.value {
                access.methods = vec!["GET".into(), "HEAD".into()];
            }
        }
        let tape = tape.map(|mode| Tape::new(mode, &registries, store.root()).map(Arc::new));
        let tape = tape.transpose()?;
        let needs_loopback = tape.is_some() && is_on_loopback(allow, &registries);
        let spec = Spec { network, registries, credentials, folder: locked.selection.repository() };
        let gateway = Gateway::beside_guests(spec, self.writable.clone())?;
        if let Some(tape) = &tape {
            gateway.set_tape(tape.clone());
        }
        if !allow.is_empty() {
            variables.extend(gateway.client_variables(PROXY_PORT, STEP_CERTIFICATES));
        }
        if needs_loopback {
            variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), String::new())));
        }
        if gateway.authority_pem().is_some() {
            for each in envc_gateway::client_settings(STEP_CERTIFICATES) {
                variables.push((each.variable, each.path.clone()));
                settings.push((each.path, each.text));
            }
        }
        variables.extend(gateway.variables());

        let values = gateway.exposed_values();
        let parts = values.iter().flat_map(|value| envc_gateway::secret_lines(value));
        let mut secrets = Vec::from_iter(parts.map(|part| ("a credential".into(), part.into())));
        let authority = gateway.authority_pem().map(str::to_owned);
        // This line is within its signature, so no other certificate has it.
        let own_line = authority.iter().filter_map(|pem| pem.lines().rev().nth(2));
        secrets.extend(own_line.map(|line| ("the gateway's certificate".into(), line.into())));

        let (number, files) = (Some(stage).filter(|_| !allow.is_empty()), gateway.files());
        let (proof, refusals) = (tape.as_ref().map(|tape| tape.proof()), Refusals::default());
        self.by_stage.insert(stage, Opened { gateway, refusals, tape, is_recipe, is_replay });
        Ok(Access { gateway: number, authority, variables, files, settings, secrets, proof })
    }

    pub(crate) fn tape(&self, stage: usize) -> Option<Arc<Tape>> {
        self.by_stage.get(&stage)?.tape.clone()
    }

    /// A lock has only the hash of a query, but it has the path.
    pub(crate) fn refuse_recorded_secrets(&self, stage: usize) -> Result<()> {
        let Some(Opened { gateway, tape: Some(tape), .. }) = self.by_stage.get(&stage) else {
            return Ok(());
        };
        let masker = gateway.masker();
        for answer in tape.answers() {
            let target = if let Reply::Redirect(to) = &answer.reply { to.as_str() } else { "" };
            if [answer.address.as_str(), target].into_iter().any(|it| masker.mask(it) != it) {
                let address = masker.mask(&answer.address);
                return Err(Error::input(format!("{address} would put a credential in the lock"))
                    .help("send it in a header with `inject`, or in the query"));
            }
        }
        Ok(())
    }

    /// If it cannot, the socket closes, and the step has no network, and its failure says why.
    pub(crate) fn serve(&mut self, stage: usize, socket: OwnedFd) {
        let Some(Opened { gateway, refusals, is_recipe, .. }) = self.by_stage.get_mut(&stage)
        else {
            return;
        };
        let (seen, is_recipe) = (refusals.clone(), *is_recipe);
        let observe = move |Event { kind, allowed, target, detail, suggestion, .. }| {
            let mut refusals = seen.lock().unwrap_or_else(PoisonError::into_inner);
            if kind == EventKind::Failure && refusals.len() < MOST_REFUSALS {
                refusals.insert(format!("{target} was allowed, but failed: {detail}"));
            } else if !allowed && refusals.len() < MOST_REFUSALS {
                let fix = suggestion.map(|line| match Allow::is_opaque_line(&line) {
                    _ if is_recipe && line.contains(" address=") => {
                        format!("; `{line}` in `network` would allow it")
                    }
                    _ if is_recipe => String::new(),
                    true => format!("; try `{line}` in the step"),
                    false => format!("; `{line}` in the step would allow it"),
                });
                refusals
                    .insert(format!("envc refused {target}: {detail}{}", fix.unwrap_or_default()));
            }
            true
        };
        if let Err(error) = gateway.serve(socket.into(), Vec::new(), Arc::new(observe)) {
            refusals.lock().unwrap_or_else(PoisonError::into_inner).insert(error.message);
        }
    }

    /// Adds what the failed step was refused, and hides every secret.
    pub(crate) fn explain(&self, mut error: Error) -> Error {
        if let Some(failed) = error.stage.and_then(|stage| self.by_stage.get(&stage.into())) {
            let refusals = failed.refusals.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let troubles = failed.tape.as_ref().map(|tape| tape.troubles()).unwrap_or_default();
            if failed.is_replay && !(refusals.is_empty() && troubles.is_empty()) {
                error.help = Some(RECORD_AGAIN.into());
            }
            error.details.extend(refusals.into_iter().chain(troubles));
        }
        for masker in self.by_stage.values().map(|opened| opened.gateway.masker()) {
            let texts = error.details.iter_mut().chain([&mut error.message]).chain(&mut error.help);
            texts.for_each(|text| *text = masker.mask(text));
        }
        error
    }
}

/// Whether a source or a host has a name that clients would take for the sandbox itself.
fn is_on_loopback(allow: &[Spanned<Allow>], registries: &[(Registry, Vec<Url>)]) -> bool {
    let is_own = |host: &str| ["localhost", "127.0.0.1", "::1", "[::1]"].contains(&host);
    let mut sources = registries.iter().flat_map(|(_, urls)| urls).filter_map(Url::host_str);
    sources.any(is_own)
        || allow
            .iter()
            .any(|it| matches!(&it.value, Allow::Host(to) if is_own(&to.host.to_string())))
}
