//! A rule as the line that makes it.

use envc_schema::model::{Allow, Port};

/// The rule as one canonical KDL line.
pub fn describe(allow: &Allow) -> String {
    let access = match allow {
        Allow::Registry(kind) => return format!("allow registry={kind}"),
        Allow::Host(access) => access,
    };
    let port = match access.port {
        Port::Number(443) => None,
        Port::Number(number) => Some(format!("port={number}")),
        Port::Any => Some(r#"port="*""#.into()),
    };
    let methods = access.methods.join(" ");
    let words = [
        Some(format!(r#"allow "{}""#, access.host)),
        port,
        (!methods.is_empty()).then(|| format!(r#"methods="{methods}""#)),
        access.git.map(|git| format!("git={git}")),
        access.path.as_ref().map(|path| format!("path={}", quoted(path))),
        access.address.as_ref().map(|address| format!(r#"address="{address}""#)),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn quoted(text: &str) -> String {
    format!(r#""{}""#, text.replace('\\', r"\\").replace('"', r#"\""#))
}
