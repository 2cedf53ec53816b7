package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/k3join/k3join/internal/retry"
	"github.com/k3join/k3join/pkg/executor"
	"github.com/k3join/k3join/pkg/fault"
	"github.com/k3join/k3join/pkg/join"
)

// A step brings one part of the node in line with what is known now. It never
// waits for a server, and does nothing if its settings have not changed.
type step func(context.Context) error

func when(condition func() bool, steps ...step) step {
	return func(ctx context.Context) error {
		if !condition() {
			return nil
		}
		return runAll(ctx, steps)
	}
}

func runAll(ctx context.Context, steps []step) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// converge runs the steps, and runs them again after each change, until done.
// So a first start, a new address and a new server config all take one path.
func (a *Agent) converge(ctx context.Context, done func() bool, steps ...step) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if !a.joinDeadline.IsZero() {
		defer time.AfterFunc(time.Until(a.joinDeadline), func() {
			if !a.kubeletLaunched.Load() {
				cancel(a.whyNotJoined())
			}
		}).Stop()
	}

	for ctx.Err() == nil {
		changed := a.changed.Next()
		if a.state = a.client.State(); done() {
			return nil
		}
		err := retry.Loop{Log: a.log, Wake: &a.changed}.Do(ctx, func(ctx context.Context) error {
			a.state = a.client.State()
			a.findAddresses(ctx)
			err := runAll(ctx, steps)
			a.reporting.noteSteps(err)
			return a.fatalAtStart(err)
		})
		if err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (a *Agent) whyNotJoined() error {
	why := a.syncer.snapshot().failure
	if a.client.State().Joined {
		why = fault.New(fault.BadRuntime, "runtime", cmp.Or(a.Executor.ContainerRuntimeReady().Failure(), errors.New("it is not ready")), "")
	} else if why == nil {
		why = fault.New(fault.NoAnswer, "server", errors.New(a.cfg.Server.Host+" has not answered"), "check the address, and that no firewall drops that port")
	}
	return fmt.Errorf("no join within %s: %w", a.cfg.JoinTimeout, why)
}

// fatalAtStart ends a start that only the operator can mend. A running node retries even that.
func (a *Agent) fatalAtStart(err error) error {
	cause := fault.CauseOf(err)
	if !a.kubeletLaunched.Load() && (cause == fault.BadInput || cause == fault.BadRuntime || errors.Is(err, join.ErrNoPin)) {
		return retry.Permanent(err)
	}
	return err
}

// ensure calls apply unless it has already succeeded with the same settings.
func (a *Agent) ensure(name, settings string, apply func() error) error {
	if before, done := a.applied[name]; done && before == settings {
		return nil
	}
	if err := apply(); err != nil {
		return err
	}
	a.applied[name] = settings
	return nil
}

// keep runs the component, and starts it afresh if its settings have changed.
func (a *Agent) keep(settings string, component executor.Component) {
	_ = a.ensure(component.Name, settings, func() error {
		a.Executor.Start(component)
		return nil
	})
}

// drop undoes keep.
func (a *Agent) drop(name string) {
	delete(a.applied, name)
	a.Executor.Stop(name)
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
