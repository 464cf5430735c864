//! A second node, in a VM. Unlike the first it has cgroups, and only a RuntimeClass leads to it.

use super::*;
use crate::vm::{Hardware, Vm};

impl Cluster {
    pub(super) fn add_node(&self) -> Vm {
        let place = self.folder.path().display();
        self.output(&format!(
            "ip tuntap add second mode tap; ip address add 10.214.2.1/24 dev second; ip link set second up
            ip route add 10.214.3.0/24 via 10.214.2.2; sysctl -q net.ipv4.ip_forward=1
            mkdir ../brought; cp {place}/bin/kubelet {place}/idle.tar {place}/networks/* ../brought
            kubectl config view --flatten --minify > ../brought/kubeconfig"
        ));
        let more = "-smp 2 -netdev tap,id=pods,ifname=second,script=no,downscript=no \
            -device virtio-net-pci,netdev=pods,mac=52:54:00:00:00:02,romfile=";
        let hardware = Hardware { wrapper: self.wrapper.clone(), more, ..Hardware::default() };
        let vm = Vm::boot(hardware, &self.path("../brought"));
        vm.ssh("root", include_str!("node.sh")).succeeds();
        self.output(
            r#"for name in runc crun; do
                echo "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $name}, handler: $name,
                    scheduling: {nodeSelector: {kubernetes.io/hostname: second}, tolerations: [{key: second}]}}" |
                    sed '1i ---' | kubectl create -f -
            done"#,
        );
        let is_ready =
            || self.shell("sleep 1; kubectl wait --for=condition=Ready node/second").code == 0;
        assert!(eventually(is_ready), "{}", vm.ssh("root", "journalctl -n 40 -u kubelet").stdout);
        vm
    }
}
