package staticpod

import (
	"context"
	"path/filepath"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// WithdrawStockProxy removes the kube-proxy that a stock RKE2 agent runs as a static pod, since
// k3join runs its own. Call it before the kubelet starts. Stock writes the file anew at each start.
func (m *Manager) WithdrawStockProxy(ctx context.Context) error {
	path := filepath.Join(m.ManifestDir, "kube-proxy.yaml")
	stock, _ := readManifest(path) // stock's own can be read
	if stock == nil || !isStockProxy(stock.Namespace, stock.Labels) {
		return nil
	}
	m.Log.Infof("withdrawing %s, which a stock agent generated", path)
	// The file goes last, so that the next start finishes this if it is cut short.
	m.warnIfLeft(m.remove(ctx, func(sandbox *runtimeapi.PodSandbox) bool {
		return sandbox.GetAnnotations()[sourceKey] == "file" && managedName(sandbox) == "" &&
			isStockProxy(sandbox.GetMetadata().GetNamespace(), sandbox.GetLabels())
	}))
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return withdraw(path)
}

func isStockProxy(namespace string, labels map[string]string) bool {
	return namespace == "kube-system" && labels["component"] == "kube-proxy" && labels["tier"] == "control-plane"
}
