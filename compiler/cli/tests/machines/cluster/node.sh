# Makes this VM the cluster's second node, with cgroup v2, and crun beside runc.
set -eu
FIRST=10.214.0.1
card=$(ip -brief link | sed -n '/52:54:00:00:00:02/s/ .*//p')
ip address add 10.214.2.2/24 dev "$card"
ip link set "$card" up
ip route add 10.214.0.0/16 via 10.214.2.1

mkdir -p /etc/cni/net.d /etc/containerd/registries/127.0.0.1:5000
echo "[host.\"http://$FIRST:5000\"]" > /etc/containerd/registries/127.0.0.1:5000/hosts.toml
sed s/10.214.1.0/10.214.3.0/ /mnt/pods.conflist > /etc/cni/net.d/00-pods.conflist
cat > /etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "cluster.example/idle:1"
cni.bin_dir = "/usr/lib/cni"
registry.config_path = "/etc/containerd/registries"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
crun = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true, BinaryName = "crun" } }
END
systemctl restart containerd
ctr --namespace k8s.io images import --base-name cluster.example/idle /mnt/idle.tar

cat > /etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: systemd
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
registerWithTaints: [{key: second, effect: NoSchedule}]
clusterDNS: [$FIRST]
clusterDomain: cluster.local
makeIPTablesUtilChains: false
resolvConf: ""
runtimeRequestTimeout: 10m
volumeStatsAggPeriod: 10s
END
systemd-run --unit kubelet /mnt/kubelet --config /etc/kubelet.yaml --kubeconfig /mnt/kubeconfig \
    --hostname-override second --node-ip 10.214.2.2
