//! Building a project, and what else needs its image: its SBOM, a push and a rebuild to compare.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use envc_error::Error;
use envc_fetch::FetchSettings;
use envc_image::Cache;
use envc_oci::Reference;
use envc_pipeline::{Builder, Mode, Writer, output_folder, placed, worker};
use envc_reporter::waiting_for;
use envc_schema::Problem;
use envc_schema::model::{Environment, Platform};
use envc_store::Store;
use envc_targets::{ContainerForm, Document, Form, Image};

use crate::{
    Approval, ArtifactInfo, ArtifactKind, Failure, Freed, Keep, Machine, Project, Reporter,
    Verification,
};

/// The nodes that an image holds in full, or that ask nothing of a runtime.
const IN_THE_IMAGE: [&str; 8] =
    ["use", "description", "image", "isolation", "user", "env", "command", "waive"];

#[derive(Clone, Copy, Default)]
pub struct BuildOptions<'a> {
    /// With none, each of the definition's platforms is built.
    pub platform: Option<Platform>,
    /// Refuse a missing or stale lock.
    pub locked: bool,
    pub offline: bool,
    /// Keep the downloads, and redo everything else.
    pub no_cache: bool,
    pub approval: Approval<'a>,
}

/// Call this first in `main`. In one of envc's helper processes it never returns. A build's
/// worker calls `start_tracing` if this process is tracing too.
pub fn become_helper_if_asked(start_tracing: fn()) {
    worker::become_helper_if_asked(start_tracing);
    envc_runner::become_helper_if_asked();
}

impl Project<'_> {
    /// Writes each `wanted` artifact of each environment in `out`, or else in the store.
    pub fn build(
        &self,
        wanted: &[ArtifactKind],
        out: Option<&Path>,
        options: BuildOptions,
    ) -> Result<Vec<ArtifactInfo>, Failure> {
        self.with_builder(options, |builder| {
            let (folder, store) = (out.map(output_folder).transpose()?, builder.store);
            let (folder, reporter) = (folder.as_deref(), self.reporter);
            let writer = Writer { store, folder, redo: options.no_cache, reporter };
            store.repairing(|| self.write(&builder, wanted, &writer))
        })
    }

    fn write(
        &self,
        builder: &Builder,
        wanted: &[ArtifactKind],
        writer: &Writer,
    ) -> Result<Vec<ArtifactInfo>, Failure> {
        let mut written = Vec::new();
        for built in builder.build(wanted)? {
            let (environment, mut stored) =
                (built.environment, built.images.stored(builder.store)?);
            stored.promises = environment.grants().promises;
            for kind in wanted {
                let artifact = match kind {
                    ArtifactKind::Container(target) => writer.container(*target, &stored),
                    ArtifactKind::Machine(form) => {
                        writer.machine(&built.machine(*form).0, &stored.name)
                    }
                };
                let artifact = artifact.map_err(|error| placed(error, environment))?;
                written
                    .push(ArtifactInfo { hermetic: Some(built.images.is_hermetic()), ..artifact });
            }
            if let Some(warning) = unenforced(environment, wanted) {
                self.reporter.warning(&warning, self.sources());
            }
        }
        Ok(written)
    }

    /// The bill of materials of one artifact, for this machine's platform or else for the first.
    pub fn sbom(
        &self,
        kind: Option<ArtifactKind>,
        options: BuildOptions,
    ) -> Result<serde_json::Value, Failure> {
        let environment = self.selection.only_environment()?;
        let vm = environment.vm_only().map(|_| ArtifactKind::Machine(Form::Vm));
        let kind = kind.or(vm).unwrap_or(ArtifactKind::OCI);
        self.with_builder(options, |builder| {
            let bill = builder.store.repairing(|| bill(&builder, kind))?;
            // A scanner would pass it, having seen none of those packages.
            let Some(database) = bill.unread else { return Ok(bill.predicate) };
            let error = Error::input(format!("envc cannot list the packages in {database}"));
            let error = error.help("scan the image itself: `envc build --target archive`");
            Err(placed(error.about("image.from"), environment))
        })
    }

    /// Rebuilds, and compares with the path or the reference `against`, or else with the stored
    /// build. With nothing `wanted`, it takes the usual artifact.
    pub fn verify(
        &self,
        against: Option<&str>,
        wanted: &[ArtifactKind],
        options: BuildOptions,
    ) -> Result<Vec<Verification>, Failure> {
        self.with_builder(options, |builder| builder.verify(against, wanted.into()))
    }

    /// Builds, and sends the result to a registry. `keys` are files of private keys to sign with.
    pub fn push(
        &self,
        reference: &str,
        keys: &[PathBuf],
        wanted: &[ArtifactKind],
        options: BuildOptions,
    ) -> Result<Vec<ArtifactInfo>, Failure> {
        let reference = Reference::parse(reference)?;
        if reference.digest.is_some() {
            let error = Error::input("a push goes to a tag, not to a digest");
            return Err(error.help("leave out the `@` and what follows it").into());
        }
        if options.offline {
            let error = Error::input("a push needs the network");
            return Err(error.help("leave out --offline").into());
        }
        self.selection.only_environment()?;
        let keys = super::releases::private_keys(keys, self.machine)?;
        self.with_builder(options, |builder| builder.push(&reference, &keys, wanted))
    }

    /// Checks the project, and opens the store.
    pub(crate) fn with_builder<T>(
        &self,
        options: BuildOptions,
        work: impl FnOnce(Builder) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.check()?;
        let store = self.machine.open_store()?;
        self.with_sources(|| work(self.builder(&store, options)?))
    }

    pub(crate) fn builder<'b>(
        &'b self,
        store: &'b Store,
        options: BuildOptions<'b>,
    ) -> Result<Builder<'b>, Error> {
        let BuildOptions { platform, locked, offline, no_cache, approval } = options;
        let Self { ref selection, machine, reporter } = *self;
        let approve = move |environment: &Environment, pending: usize| {
            approval.obtain_for_steps(environment, pending, &selection.repository(), machine)
        };
        let mut settings = FetchSettings { offline, ..machine.fetch_settings()? };
        let banned = selection.policies.iter().flat_map(|policy| policy.banned_hosts());
        banned.for_each(|host| settings.hosts.ban(host));
        Ok(Builder {
            selection,
            store,
            settings,
            limits: machine.build_limits()?,
            platform,
            mode: match (locked, offline) {
                (true, _) => Mode::Frozen("--locked"),
                (_, true) => Mode::Frozen("--offline"),
                _ => Mode::Complete,
            },
            cache: if no_cache { Cache::Replace } else { Cache::Use },
            approve_steps: Box::new(approve),
            approve_recipes: Box::new(approve),
            reporter,
        })
    }
}

fn bill(builder: &Builder, kind: ArtifactKind) -> Result<Document, Failure> {
    let built = builder.build(&[kind])?.remove(0);
    let (images, host) = (&built.images.all, Platform::HOST.to_string());
    let is_native = |image: &&Image| {
        image.descriptor().platform.is_some_and(|platform| platform.to_string() == host)
    };
    let documents = match kind {
        ArtifactKind::Machine(form) => built.machine(form).1.clone(),
        ArtifactKind::Container(_) => {
            images.iter().find(is_native).unwrap_or(&images[0]).documents(builder.store)?
        }
    };
    let bill = documents.iter().find(|each| Document::is_bill(each));
    let bill = bill.ok_or_else(|| Error::outside("the image has no bill of materials"))?;
    Ok(Document::read(bill, builder.store)?)
}

/// Nobody should take an image for the limits that were written beside it.
fn unenforced(environment: &Environment, wanted: &[ArtifactKind]) -> Option<Problem> {
    let has_limits = wanted == [ArtifactKind::Container(ContainerForm::Bundle)]
        && environment.resources.timeout.is_none();
    let has_run_credentials = environment.run_credentials().next().is_some();
    let mut outside = Vec::from_iter(&environment.written);
    outside.retain(|node| has_run_credentials || node.value != "credential");
    outside.retain(|node| !has_limits || node.value != "resources");
    outside.retain(|node| !node.contains('.') && !IN_THE_IMAGE.contains(&node.as_str()));
    let first = outside.first()?;
    let names = BTreeSet::from_iter(outside.iter().map(|node| format!("`{}`", node.value)));
    let message = format!("no artifact applies or enforces {}", Vec::from_iter(names).join(", "));
    let help = "they hold under `envc run`; whatever else starts the image must set its own limits";
    Some(Problem::at(first.span, message).help(help))
}

/// Frees the store of what no definition needs any more. With `dry_run`, it only counts.
pub fn collect_garbage(
    keep: Keep,
    dry_run: bool,
    machine: &Machine,
    reporter: &dyn Reporter,
) -> Result<Freed, Error> {
    let store = machine.open_store()?;
    reporter.status("Reading", &store.root().display());
    let waiting = || reporter.status("Waiting", &"for the commands that are using the store");
    let freed = waiting_for("the store to be searched and freed", || {
        store.collect(keep, dry_run, waiting)
    })?;
    drop(store);
    if !dry_run {
        worker::sweep(&machine.open_store()?)?;
    }
    Ok(freed)
}
