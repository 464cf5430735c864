use envc_schema::lock::LockedEnvironment;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "image-stale",
    severity: Warning,
    properties: &[Property::GrantsNothing],
    summary: "The locked packages are older than permitted",
    why: "The image lacks every security fix that was published since the lock was written.",
    fix: "Run `envc lock --update`, and commit the lock.",
    container_fix: ContainerFix::Same,
    details: "Compares the date of the archive or the base image in `envc.lock` with `max-age` and \
        the policy's `image-age`. The finding depends on today's date, so it never stops a build. \
        A date in the future, and a damaged lock, count as too old. If there is a limit but no \
        lock yet, it is a note.",
    cases: r#"
        warning: image { debian trixie; max-age "14d" }
            --- locked archive "main" date="2020-01-31T00:00:00Z"
        warning: image { debian trixie }
            --- policy { limits image-age="14d" }
            --- locked archive "main" date="2020-01-31T00:00:00Z"
        warning: image { debian trixie; max-age "14d" }
            --- locked archive "main" date="2099-01-31T00:00:00Z"
        note: image { debian trixie; max-age "14d" }
        warning: image { from "registry.example/base:stable"; max-age "14d" }
            --- locked base "registry.example/base:stable" date="2020-01-31T00:00:00Z" size=1 sha256="0000000000000000000000000000000000000000000000000000000000000000"
        passes: image { debian trixie; max-age "14d" }
            --- locked archive "main" date="2030-06-01T00:00:00Z"
        passes: image { debian trixie }
            --- locked archive "main" date="2020-01-31T00:00:00Z"
    "#,
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Environment { name, image, .. } = cx.environment;
    let Some(base) = image.base.as_ref().filter(|_| cx.container().is_none()) else { return };
    let limits =
        cx.policies.iter().flat_map(|policy| &policy.image_age_limit).chain(&image.max_age);
    let Some(limit) = limits.min_by_key(|limit| limit.value) else { return };
    let dates = cx.locked().filter_map(|entry| date_of(entry, base));
    let dates = Vec::from_iter(dates.map(|date| TimeZone::UTC.to_datetime(date).date()));
    let is_old =
        |date: &Date| i128::from(date.duration_until(cx.today).as_secs()) > limit.value.0.into();
    let unknown = |fault: &str| Hit::new(base.span, format!("{fault}, so its age is not known"));
    let hit = if let Some(date) = dates.iter().find(|date| is_in_future(**date, cx.today)) {
        unknown(&format!("the lock is dated {date}, in the future"))
    } else if let Some(date) = dates.iter().copied().min().filter(is_old) {
        let most = limit.value;
        Hit::new(base.span, format!("the locked packages are from {date}, more than {most} ago"))
    } else if matches!(cx.services.lock, Some(Err(_))) {
        unknown("the lock cannot be read")
    } else if cx.locked().count() > dates.len() {
        unknown("the lock has no date for this base")
    } else if dates.len() < image.platforms.len().max(1) {
        Hit::new(base.span, "the packages are not locked yet, so their age is not known")
            .severity(Note)
            .help("Run `envc lock`, and commit the lock.")
    } else {
        return;
    };
    hits.push(Hit { is_from_date: true, ..hit.on(&name.value).see(limit.span, "the limit") });
}

/// Only the lines that a build of `base` reads may vouch for its age.
pub(crate) fn date_of(entry: &LockedEnvironment, base: &Base) -> Option<Timestamp> {
    match base {
        // Newer packages on top do not make a base younger.
        Base::From(reference) => {
            entry.base.as_ref().filter(|base| base.reference == *reference).map(|base| base.date)
        }
        Base::Distribution { .. } => {
            let is_own = |name: &str| ["main", "updates", "security"].contains(&name);
            entry.archives.iter().filter(|it| is_own(&it.name)).map(|it| it.date).max()
        }
    }
}

/// A day is allowed for clocks that differ.
pub(crate) fn is_in_future(date: Date, today: Date) -> bool {
    today.duration_until(date).as_hours() > 24
}
