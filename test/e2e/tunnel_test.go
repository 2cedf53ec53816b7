package e2e

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3join/k3join/test/lab"
)

func checkAttach(t *testing.T, c *lab.Cluster, node *lab.Node) {
	pod := node.Pod("parrot", "sh", "-c", `while read -r line; do echo "heard $line"; done`)
	pod.Spec.Containers[0].Stdin = true
	c.RunPod(t, pod)

	input, typing, err := os.Pipe()
	check(t, err)
	defer input.Close()
	defer typing.Close()
	attach := c.Control.Start(t, lab.Cmd{Args: []string{"kubectl", "attach", "--stdin", pod.Name}, Stdin: input})
	defer attach.Stop(t)
	_, err = typing.WriteString("ahoy\n")
	check(t, err)
	attach.WaitLog(t, "heard ahoy")
}

func checkPortForward(t *testing.T, c *lab.Cluster, pod *corev1.Pod) {
	forward := c.Control.Start(t, lab.Cmd{Args: []string{"kubectl", "port-forward", pod.Name, "8080:80"}})
	defer forward.Stop(t)
	forward.WaitLog(t, "Forwarding from 127.0.0.1:8080")
	equal(t, "the page", c.Control.Run(t, "curl", "-fsS", "127.0.0.1:8080"), "page")
}

// checkCopy moves more than the tunnel buffers for one connection, both ways.
func checkCopy(t *testing.T, c *lab.Cluster, pod *corev1.Pod) {
	var content strings.Builder
	for content.Len() < 8<<20 {
		content.WriteString(rand.Text())
	}
	c.Control.WriteFile(t, "/tmp/sent", content.String(), 0o600)
	c.Kubectl(t, "cp", "/tmp/sent", pod.Name+":/tmp/copy")
	c.Kubectl(t, "cp", pod.Name+":/tmp/copy", "/tmp/returned")
	if c.Control.ReadFile(t, "/tmp/returned") != content.String() {
		t.Error("the file came back changed")
	}
}
