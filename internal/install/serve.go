package install

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"

	"github.com/k3join/k3join/internal/agent"
	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/retry"
	"github.com/k3join/k3join/internal/stage"
	"github.com/k3join/k3join/internal/status"
	"github.com/k3join/k3join/pkg/fault"
)

// A refusal is seldom cured at once, and each attempt costs the server a password hash or the mirror a download.
const (
	refusedDelay = 30 * time.Second
	maxDelay     = 5 * time.Minute
)

// Serve is what the service runs: the agent, once it has its programs. A node that has them needs no network to start.
func Serve(ctx context.Context, cfg *config.Config, log logrus.FieldLogger) error {
	err := stageAndServe(ctx, cfg, log)
	if err != nil {
		_ = status.Local.RecordExit(err) // for an installer that waits; the log has it too
	}
	return err
}

func stageAndServe(ctx context.Context, cfg *config.Config, log logrus.FieldLogger) error {
	options := stage.OptionsFromEnv()
	node, err := stage.OpenNode(cfg, log)
	if err != nil {
		return err
	}
	if !node.HasPrograms() {
		if err := options.Check(); err != nil {
			return err
		}
		err = stageUntilDone(ctx, node, options, cfg, log)
	}
	if ctx.Err() != nil {
		return nil // asked to stop
	} else if err != nil {
		return err
	}
	return agent.Serve(ctx, cfg, log)
}

func stageUntilDone(ctx context.Context, node *stage.Node, options stage.Options, cfg *config.Config, log logrus.FieldLogger) error {
	if cfg.JoinTimeout > 0 && !node.Joined() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cfg.JoinTimeout)
		defer cancel()
	}
	tellSystemd("waiting for " + cfg.Server.Host + " and the node's programs")
	return retry.Loop{Log: log, First: time.Second, Max: maxDelay}.Do(ctx, func(ctx context.Context) error {
		err := node.Stage(ctx, options)
		if err == nil {
			return nil
		}
		tellSystemd(err.Error())
		switch {
		case !mayPass(err):
			return retry.Permanent(err)
		case fault.CauseOf(err) == fault.NoAnswer:
			return retry.Within(refusedDelay, err)
		}
		return retry.After(refusedDelay, err)
	})
}

func tellSystemd(text string) {
	_, _ = daemon.SdNotify(false, "STATUS="+status.OneLine(text)) // the log has it too
}
