package install

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/sirupsen/logrus"

	"github.com/k3join/k3join/internal/notify"
	"github.com/k3join/k3join/internal/status"
	"github.com/k3join/k3join/pkg/executor"
	"github.com/k3join/k3join/pkg/fault"
	"github.com/k3join/k3join/pkg/tunnel"
)

// reportStaging answers `k3join status` and informs systemd in the agent's place, with the
// latest failure given to tell. Once stop returns, the socket is free for the agent.
func reportStaging(ctx context.Context, dir status.Dir, base status.Report, log logrus.FieldLogger) (tell func(error), stop func()) {
	base.Format, base.Began = status.Format, time.Now()
	base.Gates, base.Components, base.Tunnels = []executor.Report{}, []executor.Report{}, []tunnel.Status{} // lists in JSON, and not null
	base.Certificates, base.Timeline = []status.Certificate{}, []status.Event{}
	var latest atomic.Pointer[status.Report]
	var changed notify.Signal
	show := func(problem status.Problem) {
		report := base
		report.Problems, report.Summary = []status.Problem{problem}, problem.String()
		latest.Store(&report)
		changed.Fire()
		_, _ = daemon.SdNotify(false, "STATUS="+report.Summary) // the log has it too
	}
	show(status.Problem{WaitingFor: base.Server + " and the node's programs", Cause: fault.NoAnswer})

	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := dir.Serve(ctx, func() status.Report { return *latest.Load() }, &changed); ctx.Err() == nil {
			log.Warn(err)
		}
	})
	tell = func(err error) {
		show(status.Problem{WaitingFor: "the node's programs", Error: status.OneLine(err.Error()), Cause: fault.CauseOf(err)})
	}
	return tell, func() {
		cancel()
		serving.Wait()
	}
}
