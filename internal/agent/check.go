package agent

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/dial"
	"github.com/k3join/k3join/internal/podnet"
	"github.com/k3join/k3join/internal/programs"
	"github.com/k3join/k3join/pkg/join"
)

// CheckRuntime returns what a start would find wrong with the runtime's settings and files, the CNI plugins aside. It changes nothing.
func CheckRuntime(cfg *config.Config, log logrus.FieldLogger) error {
	a := &Agent{cfg: cfg, log: log, state: join.State{Config: &join.ServerConfig{FlannelBackend: podnet.BackendNone}}}
	return a.checkRuntime()
}

// APIServerVersion asks the configured server, as a node that has joined.
func APIServerVersion(ctx context.Context, cfg *config.Config, client *join.Client) (string, error) {
	direct := directClient(client, dial.Dialer{Proxy: cfg.Proxy}.Dial)
	defer direct.CloseIdleConnections()
	return programs.APIServerVersion(ctx, direct, apiAddress(cfg, client.State().Config))
}
