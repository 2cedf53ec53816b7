package agent

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/k3join/k3join/internal/kubelet"
	"github.com/k3join/k3join/internal/staticpod"
	"github.com/k3join/k3join/pkg/cri"
	"github.com/k3join/k3join/pkg/executor"
	"github.com/k3join/k3join/pkg/fault"
	"github.com/k3join/k3join/pkg/join"
)

// staticPods is what the manager of static pods, which has its own goroutine, shares with the steps.
type staticPods struct {
	nodeIP         atomic.Pointer[netip.Addr]
	restartKubelet atomic.Bool
}

// publishStaticPods cleans up before the kubelet's first launch. That can take a pod's grace period, and the kubelet must wait for it.
func (a *Agent) publishStaticPods(ctx context.Context) error {
	nodeIP := loopback(0).Addr() // a node with no address can still probe a pod that listens on all
	if len(a.ips) > 0 {
		nodeIP = a.ips[0]
	}
	a.staticPods.nodeIP.Store(&nodeIP)
	if a.staticPods.restartKubelet.Swap(false) {
		delete(a.applied, "kubelet") // startKubelet is next
	}
	return a.ensure("static pods", "", func() error { return a.startStaticPods(ctx) })
}

func (a *Agent) startStaticPods(ctx context.Context) error {
	manifestDir := kubelet.ManifestDir(a.cfg.AgentDir())
	if a.cfg.StaticPodDir == manifestDir || sameFile(a.cfg.StaticPodDir, manifestDir) {
		return fault.New(fault.BadInput, "static-pod-dir", errors.New(manifestDir+" is the kubelet's own, and it starts all that is there at once"), "name another directory")
	}
	client, err := cri.Dial(a.runtime.Info().Endpoint)
	if err != nil {
		return err
	}
	manager := staticpod.New(staticpod.Config{
		Dir: a.cfg.StaticPodDir, ManifestDir: manifestDir, RecordDir: filepath.Join(a.cfg.AgentDir(), "k3join", "static-pods"),
		KubeletLog: a.process("kubelet", a.kubelet, nil).LogFile, Runtime: client, Executor: a.Executor, Log: a.log,
		NodeIP: func() netip.Addr { return *a.staticPods.nodeIP.Load() },
		RestartKubelet: func() {
			a.staticPods.restartKubelet.Store(true)
			a.changed.Fire()
		},
	})
	if a.cfg.Product == join.RKE2 { // under k3s such a file is the operator's
		err = manager.WithdrawStockProxy(ctx)
	}
	if err == nil {
		err = manager.CleanUp(ctx)
	}
	if err != nil || a.cfg.StaticPodDir == "" {
		return errors.Join(err, client.Close())
	}
	a.closers = append(a.closers, client)
	a.Executor.Start(executor.Component{Name: "static pods", Run: manager.Run})
	return nil
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // one that is missing is the same as no other
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}
