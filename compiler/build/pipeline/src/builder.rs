//! Locks the chosen environments, and builds what is wanted of each.

use envc_driver::{Failure, Selection};
use envc_error::Error;
use envc_fetch::{FetchSettings, Fetcher};
use envc_gateway::WritablePaths;
use envc_image::Cache;
use envc_lints::Target;
use envc_reporter::Reporter;
use envc_sandbox::limits::Limits;
use envc_schema::Problem;
use envc_schema::model::{Environment, Platform};
use envc_store::Store;
use envc_targets::{Form, Image, Images};

use crate::building::Described;
use crate::locking::Locker;
use crate::{ArtifactKind, Locked, Mode, origin};

/// Gets the user's approval for the last so many steps of an environment, if they reach into this
/// machine. It gives the paths that a guest could write, from which no credential may come.
pub type ApproveSteps<'a> = dyn Fn(&Environment, usize) -> Result<WritablePaths, Error> + 'a;

pub struct Builder<'a> {
    pub selection: &'a Selection,
    pub store: &'a Store,
    pub settings: FetchSettings,
    /// Those of each script and step. They change no image.
    pub limits: Limits,
    /// With none, each of an environment's platforms is built.
    pub platform: Option<Platform>,
    pub mode: Mode,
    pub cache: Cache,
    pub approve_steps: Box<ApproveSteps<'a>>,
    /// The same for a recipe, whose hosts no approval of the definition has shown. It is given an
    /// environment that has the recipe as its only step.
    pub approve_recipes: Box<ApproveSteps<'a>>,
    pub reporter: &'a dyn Reporter,
}

pub struct Built<'a> {
    pub environment: &'a Environment,
    pub images: Images,
    machines: Vec<Described>,
}

impl Built<'_> {
    /// `form` must be one that was wanted.
    pub fn machine(&self, form: Form) -> &Described {
        self.machines.iter().find(|each| each.0.form == form).unwrap_or(&self.machines[0])
    }
}

impl<'a> Builder<'a> {
    /// Only brings the lock up to date. Says whether anything had to be resolved.
    pub fn lock(&self, boots: bool) -> Result<bool, Failure> {
        let all = Locker { builder: self, only: self.platform }.lock(self.selection, boots)?;
        Ok(all.iter().any(|each| each.was_solved))
    }

    pub fn build(&self, wanted: &[ArtifactKind]) -> Result<Vec<Built<'a>>, Failure> {
        let forms = Vec::from_iter(wanted.iter().filter_map(ArtifactKind::form));
        let wants_container = forms.len() < wanted.len();
        if wants_container {
            self.selection.check_target(Target::IMAGE)?;
        }
        let locker = Locker { builder: self, only: self.platform };
        let mut all = locker.lock(self.selection, !forms.is_empty())?;
        self.selection.check_locked(all.iter().map(|locked| &locked.entry))?;
        let mut built = Vec::new();
        for environment in self.selection.chosen() {
            let is_own = |locked: &mut Locked| std::ptr::eq(locked.environment, environment);
            let mut own: Vec<_> = all.extract_if(.., is_own).collect();
            if let Some(platform) = self.platform {
                own = vec![on_platform(own, platform, environment)?];
            }
            // A machine is for one platform: this one, or else the first.
            let booted = own.iter().position(|each| each.platform == Platform::HOST).unwrap_or(0);
            own.swap(0, booted);
            own.truncate(if wants_container { own.len() } else { 1 });
            let images = own.iter().map(|locked| self.image(locked));
            let mut images = images.collect::<Result<Vec<_>, _>>()?;
            let origin = origin::of(self.selection, environment, self.reporter);
            images.iter_mut().for_each(|image| image.origin.clone_from(&origin));
            let machines = self.machines(&own[0], &images[0], &forms)?;
            let images = Images::new(images, self.store)?;
            if wants_container {
                self.hold(&environment.name, images.needs(self.store)?)?;
            }
            built.push(Built { environment, images, machines });
        }
        Ok(built)
    }

    /// The one chosen environment's image for this machine, whose envc will run beside it.
    pub fn native(&self) -> Result<(Locked<'a>, Image), Failure> {
        if self.platform.is_some_and(|platform| platform != Platform::HOST) {
            let message = format!("the sidecar holds this envc, which is for {}", Platform::HOST);
            let error = Error::input(message).help("emit on a machine of the other platform");
            return Err(error.into());
        }
        let locked = self.lock_for_host(self.selection, false)?;
        let mut image = self.image(&locked)?;
        image.origin = origin::of(self.selection, locked.environment, self.reporter);
        Ok((locked, image))
    }

    /// The selection is passed again so that the result can outlive the store.
    pub fn lock_for_host<'s>(
        &self,
        selection: &'s Selection,
        boots: bool,
    ) -> Result<Locked<'s>, Failure> {
        let environment = selection.only_environment()?;
        let locker = Locker { builder: self, only: Some(Platform::HOST) };
        let all = locker.lock(selection, boots)?;
        selection.check_locked(all.iter().map(|locked| &locked.entry))?;
        on_platform(all, Platform::HOST, environment)
    }

    /// With the limits on the hosts that the environment's dependencies name.
    pub(crate) fn settings_for(&self, environment: &Environment) -> FetchSettings {
        let (mut settings, policies) = (self.settings.clone(), &self.selection.policies);
        environment.network.deny.iter().for_each(|deny| settings.hosts.deny(deny));
        for policy in policies.iter() {
            if let Some(limit) = policy.source_limit() {
                let node = if policy.sources.is_some() { "sources" } else { "egress" };
                settings.hosts.permit_only(node, &limit.value);
            }
        }
        settings
    }

    pub(crate) fn fetcher(&self) -> Fetcher<'a> {
        Fetcher::new(self.store, &self.settings)
    }
}

fn on_platform<'a>(
    all: Vec<Locked<'a>>,
    platform: Platform,
    environment: &Environment,
) -> Result<Locked<'a>, Failure> {
    all.into_iter().find(|locked| locked.platform == platform).ok_or_else(|| {
        let name = &environment.name;
        let span = environment.image.platforms.first().map_or(name.span, |first| first.span);
        let problem = Problem::at(span, format!("`{}` is not defined for {platform}", name.value));
        problem.help(format!("add \"{platform}\" to `platform` in its `image`")).into()
    })
}
