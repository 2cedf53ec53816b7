package e2e

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3join/k3join/test/lab"
)

func TestPodsOnTwoNodesTalkUntilAPolicySaysNo(t *testing.T) {
	c := lab.Shared(t)
	a, b := c.NewNode(t, "net-a"), c.NewNode(t, "net-b")
	a.StartAgent(t, lab.Agent{})
	b.Join(t, lab.Agent{})
	a.WaitReady(t)
	server := a.RunPod(t, "net-server", "sh", "-c", "echo hello >/tmp/index.html; exec httpd -f -h /tmp")
	friend, stranger := b.RunPod(t, "net-friend"), b.RunPod(t, "net-stranger")
	fetch := func(client *corev1.Pod) error {
		_, err := c.TryExec(client, "timeout", "2", "wget", "-qO-", server.Status.PodIP)
		return err
	}
	lab.Eventually(t, "a pod to reach one on the other node", func() error { return fetch(stranger) })

	c.Apply(t, `{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "net-server"}, "spec": {
		"podSelector": {"matchLabels": {"app": "net-server"}},
		"ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "net-friend"}}}]}]}}`)
	defer c.Kubectl(t, "delete", "networkpolicy", "net-server")
	lab.Eventually(t, "the policy to let only the friend in", func() error {
		if fetch(stranger) == nil {
			return errors.New("the stranger gets in")
		}
		return fetch(friend)
	})
}
