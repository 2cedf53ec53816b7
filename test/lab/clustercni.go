package lab

// InstallClusterCNI does what a chart's DaemonSet does in an RKE2 cluster, where the agent sets up
// no pod network. Pods get addresses in 10.42.9.0/24, which only their own node reaches.
func (n *Node) InstallClusterCNI(t T) {
	t.Helper()
	n.WriteFile(t, "/etc/cni/net.d/10-chart.conflist", `{"cniVersion": "1.0.0", "name": "chart", "plugins": [
	{"type": "bridge", "bridge": "chart0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.42.9.0/24"}}]}`, 0o644)
}
