package programs

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/k3join/k3join/pkg/fault"
)

// CheckSkew applies Kubernetes's version skew policy, which looks at minor versions alone:
// a kubelet is never newer than the apiserver, and at most three older (two, before v1.25).
func CheckSkew(kubelet, apiserver string) error {
	node, nodeErr := version.ParseGeneric(kubelet)
	server, serverErr := version.ParseGeneric(apiserver)
	if cmp.Or(nodeErr, serverErr) != nil {
		return skewed("cannot compare the kubelet's version %.50q with the apiserver's %.50q", kubelet, apiserver)
	}
	allowed := uint(3)
	if node.LessThan(version.MajorMinor(1, 25)) {
		allowed = 2
	}
	switch {
	case server.LessThan(version.MajorMinor(node.Major(), node.Minor())):
		return skewed("the kubelet is %s, which is newer than the apiserver's %s", kubelet, apiserver)
	case server.AtLeast(version.MajorMinor(node.Major(), node.Minor()+allowed+1)):
		return skewed("the kubelet is %s, which is too old for the apiserver's %s", kubelet, apiserver)
	}
	return nil
}

func skewed(format, kubelet, apiserver string) error {
	return fault.New(fault.BadRuntime, "version skew", fmt.Errorf(format, kubelet, apiserver),
		"run `k3join stage` to fetch the server's version, then restart k3join")
}
