package agent

import (
	"context"
	"time"

	"github.com/k3join/k3join/pkg/executor"
	"github.com/k3join/k3join/pkg/join"
)

// clientCertCache is how long client-go keeps a certificate before it reads the file again.
const clientCertCache = time.Second

// takeUpCertificates makes every client redial after a renewal: a connection keeps the certificate that it began with.
func (a *Agent) takeUpCertificates(context.Context) error {
	const name = "new certificates"
	held := a.state.Certificates
	current := signatures(held[join.Kubelet], held[join.KubeProxy], held[join.Controller])
	if _, seen := a.applied[name]; !seen {
		a.applied[name] = current
	}
	a.keep(current, executor.Component{Name: name, Run: func(ctx context.Context) error {
		select {
		case <-time.After(clientCertCache):
		case <-ctx.Done():
			return ctx.Err()
		}
		a.log.Infof("using new certificates, which end on %s", held[join.Kubelet].NotAfter.UTC().Format(time.RFC3339))
		a.links.api.Load().Reconnect()
		a.wake.Fire()
		return nil
	}})
	return nil
}

// renewInTime asks for a sync when the certificates are due, by the server's clock.
func (s *syncer) renewInTime(ctx context.Context) error {
	for {
		changed := s.changed.Next()
		var due <-chan time.Time
		if state := s.snapshot(); !state.doneAt.IsZero() { // else a sync is under way
			held := s.client.State()
			wait := time.Until(held.RenewAt.Add(state.skew))
			if held.RenewAt.Add(state.skew + 2*time.Second).Before(state.doneAt) {
				wait = time.Until(state.doneAt.Add(time.Hour)) // an old server has sent the same certificate again
			}
			due = time.After(max(wait, time.Second))
		}
		select {
		case <-due:
			s.request("")
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
