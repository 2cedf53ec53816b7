package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/dial"
	"github.com/k3join/k3join/internal/kube"
	"github.com/k3join/k3join/pkg/executor"
	"github.com/k3join/k3join/pkg/fault"
	"github.com/k3join/k3join/pkg/join"
)

// connectAPI makes the agent's own clients, which use the balancer's choice of server but not its port.
func (a *Agent) connectAPI(cluster *join.ServerConfig) (err error) {
	l, api := a.links, a.links.supervisor
	if cluster.SplitPorts() {
		if api, err = a.newBalancer("api-server-agent", apiAddress(a.cfg, cluster), apiBalancerPort(a.cfg, cluster)); err != nil {
			return err
		}
	}
	l.api.Store(api)
	l.list.Republish()

	balanced := func(ctx context.Context, _ string) (net.Conn, string, error) { return api.Dial(ctx) }
	url := "https://" + apiAddress(a.cfg, cluster)
	l.kubeletHTTP = a.client.APIClient(join.Kubelet, balanced)
	if l.asKubelet, err = kube.New(url, l.kubeletHTTP, a.log, &a.wake); err != nil {
		return err
	}
	l.asController, err = kube.New(url, a.client.APIClient(join.Controller, balanced), a.log, &a.wake)
	return err
}

// directClient calls the very server that a request names, as the kubelet.
func directClient(client *join.Client, connect dial.Func) *http.Client {
	return client.APIClient(join.Kubelet, func(ctx context.Context, address string) (net.Conn, string, error) {
		conn, err := connect(ctx, address)
		return conn, address, err
	})
}

func (a *Agent) probeAPIServer(context.Context) error {
	address := apiAddress(a.cfg, a.state.Config)
	a.keep("", executor.Component{
		Name: "apiserver", Gate: a.Executor.APIServerReady(), MaxProbeDelay: 2 * time.Second,
		Ready: func(ctx context.Context) error {
			err := kube.Readyz(ctx, a.links.kubeletHTTP, address)
			if err == nil || fault.CauseOf(err) != fault.Unknown {
				return err
			}
			return fault.New(fault.NoAnswer, "apiserver", fmt.Errorf("%s is not ready: %w", a.links.api.Load().Candidates()[0], err), "if this lasts, check the server's log")
		},
	})
	return nil
}

// apiAddress keeps the URL's own port where it can, since a load balancer may map it to the server's.
func apiAddress(cfg *config.Config, cluster *join.ServerConfig) string {
	if cluster.SplitPorts() {
		return withPort(cfg.Server.Host, cluster.HTTPSPort)
	}
	return cfg.Server.Host
}

func kubeconfigURL(cfg *config.Config, cluster *join.ServerConfig, balancerPort uint16) string {
	if cfg.DisableAPIServerLB || balancerPort == 0 {
		return "https://" + apiAddress(cfg, cluster)
	}
	return "https://" + loopback(balancerPort).String()
}
