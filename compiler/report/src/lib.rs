//! Findings as people and programs read them.
//!
//! Whatever comes from a user's file passes through `safe`, which masks secrets and escapes
//! characters that could drive a terminal or reorder a line.

mod excerpt;
mod human;
mod json;
mod pages;
mod repeats;
mod safe;

pub use human::{Human, summary};
pub use json::json;
pub use pages::{rule_index, rule_list, rule_page};
pub use safe::text as printable;
