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
    details: "Compares the archive's date in `envc.lock` with `max-age` and the policy's \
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
    let Some(base) =
        image.base.as_ref().filter(|base| matches!(base.value, Base::Distribution { .. }))
    else {
        return;
    };
    let limits =
        cx.policies.iter().flat_map(|policy| &policy.image_age_limit).chain(&image.max_age);
    let Some(limit) = limits.min_by_key(|limit| limit.value) else { return };
    let file = cx.sources.get(name.span.file).path.file_name().unwrap_or_default();
    let entries = cx.services.lock.iter().flatten().flat_map(|lock| &lock.environments);
    let own = entries.filter(|entry| entry.name == name.value && file == entry.file.as_str());
    let hit = match own.map(|entry| TimeZone::UTC.to_datetime(entry.date()).date()).min() {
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
