package lab

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// PodNetwork returns what InNetwork is to a host, for a running pod of containerd's on this node.
func (n *Node) PodNetwork(t T, pod *corev1.Pod) func(f func() error) error {
	t.Helper()
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/root/run/netns/*", n.pid1().PID()))
	check(t, err)
	for _, path := range paths {
		enter := func(f func() error) error {
			namespace, err := os.Open(path)
			if err != nil {
				return err
			}
			defer namespace.Close()
			return within(int(namespace.Fd()), unix.CLONE_NEWNET, f)
		}
		var addrs []net.Addr
		// A namespace that cannot be entered is of a pod that has just ended.
		_ = enter(func() (err error) {
			addrs, err = net.InterfaceAddrs()
			return err
		})
		if slices.ContainsFunc(addrs, func(addr net.Addr) bool { return strings.HasPrefix(addr.String(), pod.Status.PodIP+"/") }) {
			return enter
		}
	}
	t.Fatalf("no network namespace on %s has the address %s of the pod %s", n.Name, pod.Status.PodIP, pod.Name)
	return nil
}

// InstallClusterCNI does what a chart's DaemonSet does in an RKE2 cluster, where the agent sets up
// no pod network. Pods get addresses in 10.42.9.0/24, which only their own node reaches.
func (n *Node) InstallClusterCNI(t T) {
	t.Helper()
	n.WriteFile(t, "/etc/cni/net.d/10-chart.conflist", `{"cniVersion": "1.0.0", "name": "chart", "plugins": [
	{"type": "bridge", "bridge": "chart0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.42.9.0/24"}}]}`, 0o644)
}
