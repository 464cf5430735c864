//! The reach graph and the rules that run on it. No I/O.
