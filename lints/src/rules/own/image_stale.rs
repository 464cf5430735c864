use jiff::tz::TimeZone;

use crate::rules::prelude::*;

pub(crate) const RULE: Rule = Rule {
    id: "image-stale",
    severity: Warning,
    summary: "The locked packages are older than permitted",
    why: "The image lacks every security fix that was published since the lock was \
        written.",
    fix: "Run `envc lock --update`, and commit the lock.",
    container_fix: ContainerFix::Same,
    details: "Compares the date of the archive or the base image in `envc.lock` with `max-age` and the policy's \
        `image-age`. It comes from the date, so it never stops a build. With a limit \
        and no lock to judge, it is a note.",
    fires: &[
        (
            Warning,
            r#"image { debian trixie; max-age "14d" }
--- envc.lock
format 1
environment "agent" file="envc.kdl" platform="linux/amd64" inputs="0" packages=0 {
archive "main" date="2020-01-31T00:00:00Z"
}"#,
        ),
        (
            Warning,
            r#"image { debian trixie }
--- envc.policy.kdl
envc 1
policy { limits image-age="14d" }
--- envc.lock
format 1
environment "agent" file="envc.kdl" platform="linux/amd64" inputs="0" packages=0 {
archive "main" date="2020-01-31T00:00:00Z"
}"#,
        ),
        (Note, r#"image { debian trixie; max-age "14d" }"#),
        (
            Warning,
            r#"image { from "registry.example/base:stable"; max-age "14d" }
--- envc.lock
format 1
environment "agent" file="envc.kdl" platform="linux/amd64" inputs="0" packages=0 {
base "registry.example/base:stable" date="2020-01-31T00:00:00Z" size=1 sha256="0000000000000000000000000000000000000000000000000000000000000000"
}"#,
        ),
    ],
    passes: &[
        r#"image { debian trixie; max-age "14d" }
--- envc.lock
format 1
environment "agent" file="envc.kdl" platform="linux/amd64" inputs="0" packages=0 {
archive "main" date="2030-06-01T00:00:00Z"
}"#,
        r#"image { debian trixie }
--- envc.lock
format 1
environment "agent" file="envc.kdl" platform="linux/amd64" inputs="0" packages=0 {
archive "main" date="2020-01-31T00:00:00Z"
}"#,
    ],
    check,
};

fn check(cx: &Context, hits: &mut Vec<Hit>) {
    let Environment { name, image, .. } = cx.environment;
    let Some(base) = image.base.as_ref().filter(|_| cx.container().is_none()) else { return };
    let limits =
        cx.policies.iter().flat_map(|policy| &policy.image_age_limit).chain(&image.max_age);
    let Some(limit) = limits.min_by_key(|limit| limit.value) else { return };
    // Newer packages on top do not make a base younger.
    let dates = cx.locked().map(|entry| entry.base.as_ref().map_or(entry.date(), |base| base.date));
    let hit = match dates.map(|date| TimeZone::UTC.to_datetime(date).date()).min() {
        None => Hit::new(base.span, "the packages are not locked yet, so their age is not known")
            .severity(Note)
            .help("Run `envc lock`, and commit the lock."),
        Some(date)
            if i128::from(date.duration_until(cx.today).as_secs()) > limit.value.0.into() =>
        {
            Hit::new(
                base.span,
                format!("the locked packages are from {date}, more than {} ago", limit.value),
            )
        }
        Some(_) => return,
    };
    hits.push(Hit { is_from_date: true, ..hit.on(&name.value).see(limit.span, "the limit") });
}
