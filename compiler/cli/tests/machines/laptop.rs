//! envc as an ordinary user of a machine with systemd and cgroup v2.
