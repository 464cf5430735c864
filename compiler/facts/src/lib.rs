//! What the checkout holds, gathered for the lints.
