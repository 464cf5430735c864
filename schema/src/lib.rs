//! Text to a typed model with source spans.
