//! The gateways of a build's steps. They run in envc itself, outside the worker.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use envc_error::{Error, Result};
use envc_gateway::{Event, EventKind, Gateway, Spec, WritablePaths};
use envc_image::{Access, STEP_CERTIFICATES};
use envc_sandbox::PROXY_PORT;
use envc_schema::model::{Allow, Network, Step};

use crate::{GuestSources, Locked};

const MOST_REFUSALS: usize = 10;

type Refusals = Arc<Mutex<BTreeSet<String>>>;

pub(crate) struct Gateways {
    by_stage: BTreeMap<usize, (Gateway, Refusals)>,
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
        step: &Step,
        locked: &Locked,
        repository: &Path,
    ) -> Result<Access> {
        let credentials = locked.environment.build_credentials().map(|each| each.value.clone());
        let credentials: Vec<_> = credentials.collect();
        let GuestSources { registries, mut variables, files: mut settings } =
            locked.guest_sources(&step.allow)?;
        let deny = locked.environment.network.deny.clone();
        let network = Network { allow: step.allow.clone(), deny, ..Network::default() };
        let spec = Spec { network, registries, credentials, folder: repository.into() };
        let gateway = Gateway::beside_guests(spec, self.writable.clone())?;
        if !step.allow.is_empty() {
            variables.extend(gateway.client_variables(PROXY_PORT, STEP_CERTIFICATES));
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

        let (number, files) = (Some(stage).filter(|_| !step.allow.is_empty()), gateway.files());
        self.by_stage.insert(stage, (gateway, Refusals::default()));
        Ok(Access { gateway: number, authority, variables, files, settings, secrets })
    }

    /// If it cannot, the socket closes, and the step has no network, and its failure says why.
    pub(crate) fn serve(&mut self, stage: usize, socket: OwnedFd) {
        let Some((gateway, refusals)) = self.by_stage.get_mut(&stage) else { return };
        let seen = refusals.clone();
        let observe = move |Event { kind, allowed, target, detail, suggestion, .. }| {
            let mut refusals = seen.lock().unwrap_or_else(PoisonError::into_inner);
            if kind == EventKind::Failure && refusals.len() < MOST_REFUSALS {
                refusals.insert(format!("{target} was allowed, but failed: {detail}"));
            } else if !allowed && refusals.len() < MOST_REFUSALS {
                let fix = suggestion.map(|line| match Allow::is_opaque_line(&line) {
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
        if let Some((_, refusals)) = error.stage.and_then(|stage| self.by_stage.get(&stage.into()))
        {
            error.details.extend(refusals.lock().unwrap_or_else(PoisonError::into_inner).clone());
        }
        for masker in self.by_stage.values().map(|(gateway, _)| gateway.masker()) {
            let texts = error.details.iter_mut().chain([&mut error.message]);
            texts.for_each(|text| *text = masker.mask(text));
        }
        error
    }
}
