package lab

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Pod describes a pod of Image, bound to the node, in the default namespace, with the label app=name.
// With no command it idles. Change it as needed and give it to Cluster.RunPod.
func (n *Node) Pod(name string, command ...string) *corev1.Pod {
	return &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default", Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeName:                      n.Name,
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers:                    []corev1.Container{{Name: "main", Image: Image, ImagePullPolicy: corev1.PullNever, Command: command}},
		},
	}
}

// RunPod runs Pod(name, command...), and returns it once it is ready.
func (n *Node) RunPod(t T, name string, command ...string) *corev1.Pod {
	t.Helper()
	return n.cluster.RunPod(t, n.Pod(name, command...))
}

// RunPod creates a pod, and returns it once it is ready.
func (c *Cluster) RunPod(t T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	_, err := c.Client.CoreV1().Pods(pod.Namespace).Create(c.ctx, pod, metav1.CreateOptions{})
	check(t, err)
	return c.WaitPod(t, pod)
}

// WaitPod returns a pod's present state once it is ready and has an address.
func (c *Cluster) WaitPod(t T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	var current *corev1.Pod
	Eventually(t, "the pod "+pod.Name+" to be ready", func() (err error) {
		current, err = c.Client.CoreV1().Pods(pod.Namespace).Get(c.ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		ready := slices.ContainsFunc(current.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
		})
		if !ready || current.Status.PodIP == "" {
			return fmt.Errorf("it is %s: %s %v", current.Status.Phase, current.Status.Message, current.Status.ContainerStatuses)
		}
		return nil
	})
	return current
}

// Exec runs a command in a pod with `kubectl exec`, and returns its standard output.
func (c *Cluster) Exec(t T, pod *corev1.Pod, command ...string) string {
	t.Helper()
	out, err := c.TryExec(pod, command...)
	check(t, err)
	return out
}

// TryExec is Exec for a command, or a tunnel, that may fail.
func (c *Cluster) TryExec(pod *corev1.Pod, command ...string) (string, error) {
	return c.TryKubectl(append([]string{"exec", "--namespace", pod.Namespace, pod.Name, "--"}, command...)...)
}
