//! Tasks in the pods of a real cluster.
