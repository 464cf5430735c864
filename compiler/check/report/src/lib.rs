//! Findings as people and programs read them.
//!
//! Whatever comes from a user's file passes through `safe`, which masks secrets and escapes
//! characters that could drive a terminal or reorder a line.

mod baseline;
mod coverage;
mod diff;
mod excerpt;
mod fleet;
mod github;
mod human;
mod json;
mod markdown;
mod masked;
mod notice;
mod pages;
mod paths;
mod pull_request;
mod repeats;
mod safe;
mod sarif;
mod short;
mod show;
mod summary;

pub use baseline::{baseline_spelling, baseline_text, parse_baseline};
pub use coverage::{PassedOver, Reason, passed_over};
pub use diff::{diff_json, diff_markdown};
pub use fleet::{Fleet, RepositoryReport};
pub use github::github;
pub use human::Human;
pub use json::json;
pub use notice::{Notice, notices};
pub use pages::{rule_index, rule_list, rule_page, target_page};
pub use pull_request::pull_request_comment;
pub use safe::text as printable;
pub use sarif::sarif;
pub use short::{fixed, short};
pub use show::{show_human, show_json};
pub use summary::{Owner, PolicyInForce, Report};
