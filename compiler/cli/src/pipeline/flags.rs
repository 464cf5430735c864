//! What every command that builds takes, and the builds that follow from it.

use envc_error::Error;
use envc_fetch::Fetcher;
use envc_image::Cache;
use envc_lints::Target;
use envc_schema::Problem;
use envc_schema::model::{Environment, Platform};
use envc_store::Store;
use envc_targets::{Form, Image, Images};

use super::approval::Approval;
use super::building::{Builder, Described};
use super::locking::{self, Locked, Mode};
use super::{Failure, Subject, origin};
use crate::artifacts::Wanted;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Build only this one of the definition's platforms
    #[arg(long, value_name = "PLATFORM", value_parser = platform)]
    pub(crate) platform: Option<Platform>,
    /// Refuse a missing or stale lock
    #[arg(long)]
    locked: bool,
    /// Use no network
    #[arg(long)]
    pub(crate) offline: bool,
    #[command(flatten)]
    approval: Approval,
}

pub(crate) struct Built<'a> {
    pub(crate) environment: &'a Environment,
    pub(crate) images: Images,
    machines: Vec<Described>,
}

impl Built<'_> {
    /// `form` must be one that was wanted.
    pub(crate) fn machine(&self, form: Form) -> &Described {
        &self.machines
            [self.machines.iter().position(|each| each.0.form == form).unwrap_or_default()]
    }
}

fn platform(text: &str) -> Result<Platform, &'static str> {
    let known =
        [Platform::Amd64, Platform::Arm64].into_iter().find(|each| each.to_string() == text);
    known.ok_or("write linux/amd64 or linux/arm64")
}

impl Flags {
    /// Locks each chosen environment, and builds what is `wanted` of it.
    pub(crate) fn build<'a>(
        &self,
        subject: &Subject<'a>,
        wanted: &[Wanted],
        store: &Store,
        cache: Cache,
    ) -> Result<Vec<Built<'a>>, Failure> {
        let forms = Vec::from_iter(wanted.iter().filter_map(Wanted::form));
        let wants_container = forms.len() < wanted.len();
        if wants_container {
            let mut all = subject.chosen.iter();
            all.try_for_each(|each| Failure::unless_taken_by(Target::Image, each))?;
        }
        let (mut all, builder) = self.lock(subject, !forms.is_empty(), store, cache)?;
        let mut built = Vec::new();
        for environment in subject.chosen.iter().copied() {
            let is_own = |locked: &mut Locked| std::ptr::eq(locked.environment, environment);
            let mut own: Vec<_> = all.extract_if(.., is_own).collect();
            if let Some(platform) = self.platform {
                own = vec![on_platform(own, platform, environment)?];
            }
            // A machine is for one platform: this one, or else the first.
            let booted = own.iter().position(|each| each.platform == Platform::HOST).unwrap_or(0);
            own.swap(0, booted);
            own.truncate(if wants_container { own.len() } else { 1 });
            let images = own.iter().map(|locked| builder.image(locked));
            let mut images = images.collect::<Result<Vec<_>, _>>()?;
            let origin = origin::of(subject, environment);
            images.iter_mut().for_each(|image| image.origin.clone_from(&origin));
            let machines = builder.machines(&own[0], &images[0], &forms)?;
            let images = Images::new(images, store)?;
            if wants_container {
                builder.hold(&environment.name, images.needs(store)?)?;
            }
            built.push(Built { environment, images, machines });
        }
        Ok(built)
    }

    /// The one chosen environment's image for this machine, whose envc will run beside it.
    pub(crate) fn native<'a>(
        &self,
        subject: &Subject<'a>,
        store: &Store,
    ) -> Result<(Locked<'a>, Image), Failure> {
        if self.platform.is_some_and(|platform| platform != Platform::HOST) {
            let error = Error::input(format!(
                "the sidecar holds this envc, which is for {}",
                Platform::HOST
            ));
            return Err(error.help("emit on a machine of the other platform").into());
        }
        let (all, builder) = self.lock(subject, false, store, Cache::Use)?;
        let locked = on_platform(all, Platform::HOST, subject.only_environment()?)?;
        let mut image = builder.image(&locked)?;
        image.origin = origin::of(subject, locked.environment);
        Ok((locked, image))
    }

    fn lock<'a, 'b>(
        &'b self,
        subject: &'b Subject<'a>,
        boots: bool,
        store: &'b Store,
        cache: Cache,
    ) -> Result<(Vec<Locked<'a>>, Builder<'b>), Failure> {
        let mode = match (self.locked, self.offline) {
            (true, _) => Mode::Frozen("--locked"),
            (_, true) => Mode::Frozen("--offline"),
            _ => Mode::Complete,
        };
        let all = locking::lock(subject, mode, boots, &Fetcher::new(store, self.offline))?;
        let builder = Builder {
            subject,
            store,
            offline: self.offline,
            cache,
            approval: Some(&self.approval),
        };
        Ok((all, builder))
    }
}

pub(crate) fn on_platform<'a>(
    all: Vec<Locked<'a>>,
    platform: Platform,
    environment: &Environment,
) -> Result<Locked<'a>, Failure> {
    all.into_iter().find(|locked| locked.platform == platform).ok_or_else(|| {
        let span =
            environment.image.platforms.first().map_or(environment.name.span, |first| first.span);
        let problem = Problem::at(
            span,
            format!("`{}` is not defined for {platform}", environment.name.value),
        );
        Failure::mistakes(vec![
            problem.help(format!("add \"{platform}\" to `platform` in its `image`")),
        ])
    })
}
