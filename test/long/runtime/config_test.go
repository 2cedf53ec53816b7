package runtime_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3join/k3join/test/lab"
)

// notingRunc stands in for another OCI runtime, and notes under its own name that it ran.
const notingRunc = "#!/bin/sh\necho \"$FOR_CONTAINERD\" >\"/tmp/ran-${0##*/}\"\nexec runc \"$@\"\n"

func TestDetectedRuntimeIsTheDefault(t *testing.T) {
	onEachContainerd(t, "crun", func(t *testing.T, n *node) {
		n.WriteFile(t, "/usr/local/bin/crun", notingRunc, 0o755)
		n.Join(t, lab.Agent{Args: []string{"--default-runtime=crun"}, Env: []string{"CONTAINERD_FOR_CONTAINERD=passed"}})
		n.runPod(t, corev1.PullNever, lab.Image)
		if got := n.ReadFile(t, "/tmp/ran-crun"); got != "passed\n" {
			t.Errorf("crun saw %q", got)
		}
	})
}

func TestTemplateAndDropIn(t *testing.T) {
	run := func(t *testing.T, n *node, stem, plugin string) {
		etc := n.AgentDir + "/etc/containerd/"
		n.WriteFile(t, "/opt/k3s-own", notingRunc, 0o755)
		n.WriteFile(t, etc+stem+".toml.tmpl", `{{ template "base" . }}
[plugins.'`+plugin+`'.containerd.runtimes.own]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "/opt/{{ .Program }}-own", SystemdCgroup = {{ .SystemdCgroup }}}
`, 0o644)
		// The pod gets its network and its pause image only if the rest of this plugin's settings survive.
		n.WriteFile(t, etc+stem+".toml.d/own.toml", "[plugins.'"+plugin+"'.containerd]\ndefault_runtime_name = 'own'\n", 0o644)
		n.start(t)
		n.runPod(t, corev1.PullNever, lab.Image)
		if !n.Exists("/tmp/ran-k3s-own") {
			t.Error("the pod did not use the template's runtime")
		}
	}
	t.Run("version3", func(t *testing.T) { run(t, newNode(t, "template-3"), "config-v3", "io.containerd.cri.v1.runtime") })
	t.Run("version2", func(t *testing.T) {
		onEachContainerd(t, "template", func(t *testing.T, n *node) { run(t, n, "config", "io.containerd.grpc.v1.cri") })
	})
}

func TestCgroupDriverUnderSystemd(t *testing.T) {
	onEachContainerd(t, "systemd", func(t *testing.T, n *node) {
		n.Join(t, lab.Agent{Env: []string{"INVOCATION_ID=1"}})
		n.runPod(t, corev1.PullNever, lab.Image)
		if units := n.Run(t, "systemctl", "list-units", "--plain", "cri-containerd-*.scope"); !strings.Contains(units, "cri-containerd-") {
			t.Errorf("systemd has no scope for the pod:\n%s", units)
		}
	}, lab.Systemd)
}

func TestFailedPluginIsNamed(t *testing.T) {
	onEachContainerd(t, "plugin", func(t *testing.T, n *node) {
		agent := n.StartAgent(t, lab.Agent{Args: []string{"--snapshotter=zfs"}})
		agent.WaitLog(t, "serves no CRI, because plugin")
		if log := agent.Log(); !strings.Contains(log, "zfs") || len(n.Processes(t, "kubelet")) > 0 {
			t.Errorf("the kubelet runs, or the log does not name the snapshotter:\n%s", log)
		}
	})
}
