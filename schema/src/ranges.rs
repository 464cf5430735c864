//! Address ranges, with spaces between them. `check` and the gateway must read them alike.

/// Link-local, or where a cloud has its metadata service.
pub const METADATA: &str =
    "100.100.100.200/32 168.63.129.16/32 169.254.0.0/16 fd00:ec2::/32 fd20:ce::254/128 fe80::/10";

/// The host or its networks.
pub const PRIVATE: &str = "10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 172.16.0.0/12 192.168.0.0/16 \
    198.18.0.0/15 ::1/128 64:ff9b:1::/48 fc00::/7 fec0::/10";
