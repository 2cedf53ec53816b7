package lab

import (
	"fmt"
	"path/filepath"
)

// clampingRunc raises negative OOM scores to zero: without CAP_SYS_RESOURCE they cannot be set,
// cri-dockerd asks for them, and Docker has no switch for it.
const clampingRunc = `#!/bin/sh
for argument; do
	[ "$previous" != --bundle ] || sed -i 's/"oomScoreAdj":-[0-9]*/"oomScoreAdj":0/' "$argument/config.json"
	previous=$argument
done
exec runc "$@"
`

// UseContainerd16 replaces the node's containerd 2 with Debian's 1.6.
func (n *Node) UseContainerd16(t T) {
	t.Helper()
	n.install(t, Tool(t, "debian/containerd"), Tool(t, "debian/containerd-shim-runc-v2"), Tool(t, "debian/ctr"))
}

// StartContainerd runs a containerd of the operator's own, with the lab's images and pointed at the
// agent's CNI file, and returns its socket.
func (n *Node) StartContainerd(t T) (socket string) {
	t.Helper()
	n.WriteFile(t, "/etc/containerd/config.toml", fmt.Sprintf(`version = 3
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = %q
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
[plugins.'io.containerd.cri.v1.runtime'.cni]
conf_dir = %q
bin_dirs = ["/opt/own-cni"]
`, pauseImages[0], n.AgentDir+"/etc/cni/net.d"), 0o644)
	n.Run(t, "mkdir", "-p", n.AgentDir+"/etc/cni/net.d", "/opt/own-cni")
	// Only containerd can tell the agent of this directory.
	n.Run(t, "sh", "-c", "cd /usr/local/bin && cp -P bridge host-local loopback portmap bandwidth /opt/own-cni")
	n.loadImages(t, n.Start(t, Cmd{Args: []string{"containerd"}}), "ctr", "--namespace=k8s.io", "images", "import")
	return "/run/containerd/containerd.sock"
}

// StartDocker runs dockerd on its default socket, with the lab's images, and installs docker and cri-dockerd.
func (n *Node) StartDocker(t T) {
	t.Helper()
	n.UseContainerd16(t)
	n.install(t, Tool(t, "cri-dockerd"), Tool(t, "debian/dockerd"), Tool(t, "debian/docker"), Tool(t, "debian/docker-init"), Tool(t, "debian/docker-proxy"))
	n.Run(t, "ln", "-sT", "docker/netns", "/run/netns") // for PodNetwork
	n.WriteFile(t, "/usr/local/bin/clamping-runc", clampingRunc, 0o755)
	n.loadImages(t, n.Start(t, Cmd{Args: []string{
		"dockerd", "--bridge=none", "--iptables=false", "--oom-score-adjust=0", "--storage-driver=overlay2", "--exec-opt=native.cgroupdriver=cgroupfs",
		"--add-runtime=clamping=/usr/local/bin/clamping-runc", "--default-runtime=clamping",
	}}), "docker", "load", "--input")
}

func (n *Node) loadImages(t T, daemon *Process, load ...string) {
	t.Helper()
	for _, archive := range []string{"busybox.tar", "pause.tar"} {
		daemon.Await(t, "the runtime to load "+archive, func() error {
			_, err := n.Try(append(load, filepath.Join(n.AgentDir, "images", archive))...)
			return err
		})
	}
}
