# A cluster of one node, with DNS and a registry. It ends when its standard input closes.
# A kubelet sets sysctls, so this must be process 1 of new user, network, mount and PID namespaces.
# The node has no cgroups, and no plugin that enforces a NetworkPolicy.
set -eu
read -r _ outside _ < /proc/self/uid_map
[ "$$" = 1 ] && [ "$outside" != 0 ] || { echo "not in namespaces of its own" >&2; exit 1; }
export HOME=$PWD KUBECONFIG=$PWD/kubeconfig PATH=$PWD/bin:/usr/sbin:/usr/bin:/sbin:/bin
NODE=10.214.0.1

retry() {
    for _ in $(seq 240); do "$@" > last.log 2>&1 && return; sleep 0.5; done
    echo "gave up on: $*" >&2; tail -n 5 ./*.log >&2; exit 1
}
daemon() { "$@" > "$1.log" 2>&1 < /dev/null & }

for private in /run /opt /var/lib /var/log; do mount -t tmpfs none $private; done
mount --make-rshared /
hostname node
ip link set lo up
ip link add node type bridge
ip address add $NODE/32 dev node
ip link set node up

openssl genrsa -out accounts.key 2048 2> /dev/null
printf '%s\n' admin,admin,1,system:masters tester,tester,2 > tokens
cat > kubeconfig <<END
apiVersion: v1
kind: Config
current-context: admin
clusters: [{name: own, cluster: {server: "https://$NODE:6443", certificate-authority: $PWD/certificates/apiserver.crt}}]
users: [{name: admin, user: {token: admin}}, {name: tester, user: {token: tester}}]
contexts:
- {name: admin, context: {cluster: own, user: admin, namespace: tasks}}
- {name: tester, context: {cluster: own, user: tester, namespace: tasks}}
END
daemon etcd --data-dir /run/etcd --unsafe-no-fsync
daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
    --advertise-address $NODE --service-cluster-ip-range 10.215.0.0/24 \
    --token-auth-file tokens --authorization-mode RBAC --kubelet-preferred-address-types InternalIP \
    --service-account-issuer https://cluster.example --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key

cat > registry.yml <<END
version: 0.1
storage: {filesystem: {rootdirectory: $PWD/registry}}
http: {addr: ":5000"}
END
daemon docker-registry serve registry.yml

mkdir networks
cat > networks/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "10.214.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat > containerd.toml <<END
version = 2
root = "$PWD/images"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "cluster.example/idle:1"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/networks"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = { runtime_type = "io.containerd.runc.v2" }
gvisor = { runtime_type = "io.containerd.runc.v2", options = { BinaryName = "gvisor" } }
END
daemon containerd --config containerd.toml

# The image that holds a pod's namespaces open is this machine's `sleep`.
mkdir idle
cp --parents --dereference /bin/sleep $(ldd /bin/sleep | grep -o '/[^ ]*') idle
umoci init --layout layout
umoci new --image layout:1
umoci insert --image layout:1 idle /
umoci config --image layout:1 --config.entrypoint /bin/sleep --config.cmd infinity
tar -cf idle.tar -C layout .
retry ctr --namespace k8s.io images import --base-name cluster.example/idle idle.tar

retry kubectl get --raw /readyz
cat > kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
featureGates: {KubeletInUserNamespace: true}
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NODE]
clusterDomain: cluster.local
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
END
daemon kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $NODE --root-dir "$PWD/pods"
daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --root-ca-file certificates/apiserver.crt --service-account-private-key-file accounts.key
printf '. {\nkubernetes cluster.local {\nkubeconfig kubeconfig admin\n}\n}\n' > Corefile
daemon coredns
kubectl create namespace tasks > /dev/null
echo '{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "gvisor"}, "handler": "gvisor"}' |
    kubectl create -f - > /dev/null
retry kubectl get serviceaccount default
retry kubectl wait --for=condition=Ready node/node --timeout=1s
retry sh -c 'kubectl get node/node --output=jsonpath={.spec.taints} | { ! grep .; }'
# This kubelet measures no disk, and an emitted pod asks for some.
kubectl patch node node --subresource status --type merge --patch \
    '{"status": {"capacity": {"ephemeral-storage": "1Ti"}, "allocatable": {"ephemeral-storage": "1Ti"}}}' > /dev/null
echo ready
read -r _
