//! The arguments that BuildKit sets for the platform, where they choose a stage.

use std::collections::BTreeMap;

/// Each architecture, with a variant of it.
const PLATFORMS: &[(&str, &str)] = &[
    ("amd64", ""),
    ("arm64", ""),
    ("arm64", "v8"),
    ("arm", "v7"),
    ("arm", "v6"),
    ("386", ""),
    ("ppc64le", ""),
    ("riscv64", ""),
    ("s390x", ""),
];

/// The stages that `name` stands for, on any platform. Any other `${NAME}` in it has no value.
pub(super) fn stages_named(name: &str, stages: &BTreeMap<String, usize>) -> Vec<usize> {
    let mut found = Vec::new();
    for (architecture, variant) in PLATFORMS {
        let mut pieces = name.split("${");
        let mut spelled = pieces.next().unwrap_or_default().to_owned();
        for (variable, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or(("", piece))) {
            let value = match variable {
                "TARGETARCH" | "BUILDARCH" => *architecture,
                "TARGETVARIANT" | "BUILDVARIANT" => *variant,
                "TARGETOS" | "BUILDOS" => "linux",
                _ => "",
            };
            spelled.extend([value, rest]);
        }
        let stage = stages.get(&spelled.to_lowercase()).copied();
        if let Some(stage) = stage.filter(|stage| !found.contains(stage)) {
            found.push(stage);
        }
    }
    found
}
