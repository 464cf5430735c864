//! Which host paths the guest sees, where, and whether it can write them.

use envc_facts::Checkout;
use envc_schema::grants::{self, Ability, Grants};
use envc_schema::model::{HostPath, Workspace};
use envc_schema::{FileKind, Patterns, Span};

use crate::places::{as_canonical, as_descent, canonical, contains, is_within};

/// A host path that appears in the guest.
#[derive(Clone)]
pub(crate) struct Bind {
    pub written: HostPath,
    /// Spelled out, so that the checkout can be asked about it.
    pub absolute: HostPath,
    /// Canonical, for comparing.
    pub source: HostPath,
    pub at: String,
    pub writable: bool,
    pub cause: Span,
    pub is_workspace: bool,
}

/// One way to a host path, or to a part of it.
pub(crate) struct Route<'a> {
    pub bind: &'a Bind,
    pub guest: String,
    pub writable: bool,
    /// The bind gives only something inside the path.
    pub is_partial: bool,
}

pub(crate) struct Binds<'a> {
    /// A source that is a link is here twice: as written, and as resolved.
    pub all: Vec<Bind>,
    /// Guest paths that something is mounted on. Each hides what a shallower bind has there.
    mount_points: Vec<String>,
    only: Option<Patterns>,
    hide: Option<Patterns>,
    protect: Option<Patterns>,
    checkout: &'a Checkout<'a>,
}

impl<'a> Binds<'a> {
    pub(crate) fn new(grants: &Grants, workspace: &Workspace, checkout: &'a Checkout<'a>) -> Self {
        let Workspace { at, only, hide, protect, .. } = workspace;
        let (mut all, mut mount_points) = (Vec::new(), Vec::new());
        for grant in &grants.given {
            match &grant.can {
                Ability::Clone(_) => mount_points.push(at.value.clone()),
                Ability::Volume(volume) => mount_points.push(volume.at.clone()),
                Ability::Bind(grants::Bind { source, at, writable, is_workspace }) => {
                    all.extend(spellings(source, checkout).into_iter().map(|absolute| Bind {
                        written: source.clone(),
                        source: canonical(&absolute),
                        absolute,
                        at: at.clone(),
                        writable: *writable,
                        cause: grant.cause,
                        is_workspace: *is_workspace,
                    }));
                    mount_points.push(at.clone());
                }
                _ => {}
            }
        }
        // The front end refuses a list that does not compile. Here it would hold nothing back.
        let [only, hide, protect] =
            [only, hide, protect].map(|list| Patterns::of(list).ok().filter(|_| !list.is_empty()));
        Self { all, mount_points, only, hide, protect, checkout }
    }

    /// Every way to `target` or to something inside it. The target need not exist.
    pub(crate) fn routes(&self, target: &HostPath) -> Vec<Route<'_>> {
        if self.all.is_empty() {
            return Vec::new();
        }
        // This runs hundreds of times for each service, so it copies no path that it need not.
        let (absolute, real) = (self.checkout.as_absolute(target), self.checkout.elsewhere(target));
        let written = as_canonical(&absolute);
        let real = real.as_ref().map(as_canonical).filter(|real| *real != written);
        let mut routes = Vec::new();
        for bind in &self.all {
            routes.extend(self.route(bind, &written));
            routes.extend(real.as_ref().and_then(|real| self.route(bind, real)));
        }
        routes
    }

    pub(crate) fn writable(&self, target: &HostPath) -> impl Iterator<Item = Route<'_>> + use<'_> {
        self.routes(target).into_iter().filter(|route| route.writable)
    }

    pub(crate) fn any_writable(&self) -> bool {
        self.all.iter().any(|bind| bind.writable)
    }

    /// Whether all of `target` can be written, or replaced.
    pub(crate) fn is_wholly_writable(&self, target: &HostPath) -> bool {
        self.writable(target).any(|route| !route.is_partial)
    }

    fn route<'b>(&self, bind: &'b Bind, target: &HostPath) -> Option<Route<'b>> {
        let Some(rest) = as_descent(&bind.source, target) else {
            return contains(target, &bind.source).then(|| Route {
                bind,
                guest: bind.at.clone(),
                writable: bind.writable,
                is_partial: true,
            });
        };
        let length = rest.iter().map(|part| part.len() + 1).sum::<usize>();
        let mut guest = String::with_capacity(bind.at.len() + length);
        guest.push_str(&bind.at);
        guest.extend(rest.iter().flat_map(|part| ["/", part.as_str()]));
        let covers = |point: &String| point.len() > bind.at.len() && is_within(&guest, point);
        if self.mount_points.iter().any(covers) {
            return None;
        }
        let mut writable = bind.writable;
        if bind.is_workspace && !rest.is_empty() {
            if self.applies(self.hide.as_ref(), bind, &rest) || !self.is_selected(bind, &rest) {
                return None;
            }
            writable &= !self.applies(self.protect.as_ref(), bind, &rest);
        }
        Some(Route { bind, guest, writable, is_partial: false })
    }

    /// A bind is hidden or protected by mounting over it, which needs a real file to be there.
    fn applies(&self, patterns: Option<&Patterns>, bind: &Bind, rest: &[String]) -> bool {
        let Some(patterns) = patterns else { return false };
        (1..=rest.len()).any(|depth| {
            let path = rest[..depth].join("/");
            match self.checkout.kind(&bind.absolute.join(&path)) {
                None | Some(FileKind::Link) => false,
                Some(kind) => patterns.matches(&path, kind == FileKind::Directory),
            }
        })
    }

    /// Whether `only` lets any of the path through.
    fn is_selected(&self, bind: &Bind, rest: &[String]) -> bool {
        let Some(only) = &self.only else { return true };
        let path = bind.absolute.join(&rest.join("/"));
        if only.may_cover(rest) || !self.checkout.can_see(&path) {
            return true;
        }
        let mut is_found = false;
        self.checkout.walk(&path, |inner, kind| {
            let relative = inner.parts[bind.absolute.parts.len()..].join("/");
            is_found |= only.matches(&relative, kind == FileKind::Directory);
            !is_found
        });
        is_found
    }
}

/// A path as written and, if links lead elsewhere, where they lead.
fn spellings(path: &HostPath, checkout: &Checkout) -> Vec<HostPath> {
    let mut both = vec![checkout.absolute(path), checkout.resolve(path)];
    both.dedup_by_key(|path| canonical(path));
    both
}
