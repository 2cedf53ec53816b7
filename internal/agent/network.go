package agent

import (
	"context"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/podnet"
	"github.com/k3join/k3join/pkg/cri"
	"github.com/k3join/k3join/pkg/executor"
)

// eventDriven is the delay between the calls of a prober that itself waits for an event.
const eventDriven = 10 * time.Millisecond

// startPodNetwork puts back the saved network and policies before the kubelet can start a pod.
func (a *Agent) startPodNetwork(ctx context.Context) error {
	cfg, cluster := a.cfg, a.state.Config
	settings := podnet.Config{
		NodeName: a.name, AgentDir: cfg.AgentDir(), RunDir: config.RunDir, SearchPath: cfg.SearchPath(),
		Backend: cluster.FlannelBackend, ClusterCIDRs: cluster.ClusterCIDRs, ServiceCIDRs: cluster.ServiceCIDRs,
		IPv6Masq: cluster.FlannelIPv6Masq, UseExternalIP: cluster.FlannelExternalIP, Policy: !cluster.DisableNPC,
		NodeIPs: a.ips, ExternalIPs: cfg.ExternalIPs, Iface: cfg.FlannelIface, FlannelConf: cfg.FlannelConf, CNIConf: cfg.FlannelCNIConf,
	}
	err := a.ensure("pod network", fmt.Sprint(settings, a.applied["runtime"]), func() error {
		settings.Client, settings.NodeClient = a.links.asController, a.links.asKubelet
		settings.RemoveSandboxes, settings.Wake, settings.Log = a.runtime.removeNetworkedSandboxes, &a.wake, a.log
		network, err := podnet.New(settings)
		if err != nil {
			return err
		}
		if a.network == nil {
			if err := network.Restore(ctx); err != nil {
				return err
			}
		}
		a.network = network
		a.Executor.Start(executor.Component{
			Name: "pod network", Run: network.Run,
			Gate: a.Executor.Gate("PodNetworkReady"), Ready: network.Ready, MaxProbeDelay: eventDriven,
		})
		return nil
	})
	if node := a.node.State().Node; err == nil && node != nil {
		a.network.SetNode(node)
	}
	return err
}

// removeNetworkedSandboxes has the kubelet make anew every pod that has an address from the pod CIDR.
func (r *runtime) removeNetworkedSandboxes(ctx context.Context) error {
	select {
	case <-r.validated:
	case <-ctx.Done():
		return ctx.Err()
	}
	client, err := cri.Dial(r.Info().Endpoint)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.RemoveSandboxes(ctx, func(sandbox *runtimeapi.PodSandbox) bool {
		status, _ := client.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox.GetId()})
		return status.GetStatus().GetLinux().GetNamespaces().GetOptions().GetNetwork() != runtimeapi.NamespaceMode_NODE
	})
}
