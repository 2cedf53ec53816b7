package kubelet

import (
	"maps"
	"runtime"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Registration returns the Node that the kubelet would register, so that it can
// be made ahead. It returns nil if the operator's arguments or drop-ins might
// say otherwise: a node cannot add a taint later, so a guess will not do.
func (s Settings) Registration() *corev1.Node {
	affecting := []string{"register", "node-labels", "provider-id", "cloud-provider", "hostname-override", "enable-controller-attach-detach", "config"}
	for _, arg := range s.Config.KubeletArgs {
		if slices.ContainsFunc(affecting, func(prefix string) bool { return strings.HasPrefix(strings.ReplaceAll(arg, "_", "-"), prefix) }) {
			return nil
		}
	}
	if slices.ContainsFunc(dropIns(dropInDir(s.Config.AgentDir())), func(name string) bool { return name != defaultsFile(s.Config.Product) }) {
		return nil
	}

	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: s.NodeName,
			Labels: map[string]string{
				corev1.LabelHostname: s.NodeName,
				corev1.LabelOSStable: runtime.GOOS, "beta.kubernetes.io/os": runtime.GOOS,
				corev1.LabelArchStable: runtime.GOARCH, "beta.kubernetes.io/arch": runtime.GOARCH,
			},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: corev1.NodeSpec{Taints: slices.Clone(s.Config.NodeTaints)},
	}
	maps.Copy(node.Labels, s.Config.NodeLabels)
	if !s.Cluster.DisableCCM {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule})
	}
	return node
}
