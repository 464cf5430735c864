import slugify from "@sindresorhus/slugify";
import duration from "duration";
import semver from "semver";

/** The highest release in `range` that is at least `age` old, such as "7d". */
export function settled(releases, range, age, now) {
  const old = releases.filter((release) => now - release.time >= duration(age));
  return semver.maxSatisfying(old.map((release) => release.version), range);
}

export function branchName(name, version) {
  return `update/${slugify(name)}-${version}`;
}
