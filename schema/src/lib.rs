//! Text to a typed model with source spans.

pub mod lock;
