// Package policy enforces NetworkPolicy for the pods of this node with one nftables table.
//
// The rules are a function of two things: the cluster as the API shows it, and
// the node's sandboxes as a chained CNI step records them. The step lets a pod
// start only when the rules cover it. It asks the Enforcer for that, and while
// there is none it compiles the saved cluster itself.
package policy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/k3join/k3join/internal/kube"
	"github.com/k3join/k3join/internal/notify"
	"github.com/k3join/k3join/internal/retry"
)

const (
	// routineDelay gathers the news of other nodes' pods, which a rollout makes in bursts.
	routineDelay = 50 * time.Millisecond
	// routineSaveDelay spares flash storage that news. Policies and this node's pods are saved at once.
	routineSaveDelay = 30 * time.Second
)

// Config is what an Enforcer needs to know.
type Config struct {
	Node
	Client *kube.Client // the controller identity
	Log    logrus.FieldLogger
	// HasStep says that every new pod is meant to pass the CNI step.
	HasStep bool
	// Changed is fired when Ready or Current has another answer.
	Changed *notify.Signal
}

// Enforcer keeps the kernel's rules in step with the API.
type Enforcer struct {
	config Config
	mirror mirror
	// synced fires when the rules have been brought up to date.
	synced notify.Signal
	// saveNow fires when relevant must not wait for routineSaveDelay.
	saveNow notify.Signal

	syncing  sync.Mutex      // is held while the rules are compiled and applied, and guards the next three
	applied  *ruleSet        // nil if what the kernel has is not known
	enforced []*sandbox      // those that the rules cover
	starting map[string]bool // by UID, whether a pod that has no address in the API has had a record

	mu       sync.Mutex // guards the rest
	cluster  *cluster   // the saved one until the API has been listed; nil on a first join
	relevant *cluster   // the part of it to save; nil until the API has been listed
	failure  error      // of the latest attempt to enforce
}

// New returns an Enforcer and changes nothing.
func New(config Config) *Enforcer { return &Enforcer{config: config} }

// Restore puts the saved policies in force unless the latest rules still are, as after
// a restart. With none saved it only proves that the kernel can enforce them.
func (e *Enforcer) Restore() error {
	saved, err := e.config.loadCluster()
	if err != nil && !os.IsNotExist(err) {
		e.config.Log.Warnf("pods must wait for the server's policies: %v", err)
	}
	err = e.restore(saved)
	e.set(func() { e.cluster, e.failure = saved, err })
	return err
}

func (e *Enforcer) restore(saved *cluster) error {
	if e.config.inForce() {
		return nil
	}
	lock, err := e.config.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	if saved == nil {
		saved = &cluster{}
	}
	_, err = e.config.enforce(saved)
	return err
}

// Ready returns nil if a pod that started now would be covered, and else why not.
func (e *Enforcer) Ready() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.failure != nil || e.cluster != nil {
		return e.failure
	}
	if err := e.mirror.pending(); err != nil {
		return fmt.Errorf("NetworkPolicy: %w", err)
	}
	return errors.New("NetworkPolicy: the rules are not in force yet")
}

// Current reports whether rules from the API, and not only saved ones, have been put in force.
func (e *Enforcer) Current() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.relevant != nil
}

// set fires Changed only on a change of state, since every pod in the cluster leads here.
func (e *Enforcer) set(change func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	state := func() [3]bool { return [3]bool{e.cluster == nil, e.relevant == nil, e.failure == nil} }
	before := state()
	change()
	if state() != before {
		e.config.Changed.Fire()
	}
}

// Run works, after Restore, until ctx ends. It retries every failure and leaves the rules in force.
func (e *Enforcer) Run(ctx context.Context) {
	var lock *os.File
	if e.retry(ctx, func(context.Context) (err error) { lock, err = e.config.lock(); return err }); lock == nil {
		return
	}
	defer lock.Close()
	e.applied = nil // the CNI step may have written since

	var tasks sync.WaitGroup
	tasks.Go(func() { e.mirror.follow(ctx, e.config.Client, e.config.Name, e.config.Log) })
	tasks.Go(func() { e.retry(ctx, e.serve) })
	tasks.Go(func() { e.retry(ctx, e.guard) })
	tasks.Go(func() { e.keepSaved(ctx) })
	e.keepInStep(ctx)
	tasks.Wait()
	if err := e.save(ctx); err != nil {
		e.config.Log.Warn(err)
	}
}

// retry returns when step has succeeded or ctx has ended.
func (e *Enforcer) retry(ctx context.Context, step func(context.Context) error) {
	_ = retry.Loop{Log: e.config.Log, First: 20 * time.Millisecond}.Do(ctx, step) // the loop has logged each failure
}

func (e *Enforcer) keepInStep(ctx context.Context) {
	for ctx.Err() == nil {
		urgent, routine := e.mirror.urgent.Next(), e.mirror.routine.Next()
		if e.mirror.pending() == nil {
			e.retry(ctx, func(context.Context) error { return e.sync() })
		}
		await(ctx, urgent, routine, routineDelay)
	}
}

// await returns at once on urgent news, and after the delay on routine news.
func await(ctx context.Context, urgent, routine <-chan struct{}, delay time.Duration) {
	var due <-chan time.Time
	for {
		select {
		case <-routine:
			routine, due = nil, time.After(delay)
			continue
		case <-due:
		case <-urgent:
		case <-ctx.Done():
		}
		return
	}
}

// sync brings the rules up to date: with the API if all of it is known, and else with the last cluster that was.
func (e *Enforcer) sync() error {
	e.syncing.Lock()
	defer e.syncing.Unlock()
	c, pending := e.mirror.snapshot()
	if pending != nil {
		if c = e.lastCluster(); c == nil {
			return nil
		}
	}
	relevant, err := e.update(c)
	e.set(func() {
		if e.failure = err; err != nil || pending != nil {
			return
		}
		if e.relevant == nil || !sameEssentials(e.relevant, relevant) {
			e.saveNow.Fire()
		}
		e.cluster, e.relevant = c, relevant
	})
	e.synced.Fire()
	return err
}

func (e *Enforcer) lastCluster() *cluster {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cluster
}

func (e *Enforcer) update(c *cluster) (relevant *cluster, err error) {
	sandboxes, err := e.config.loadSandboxes()
	if err != nil {
		return nil, err
	}
	if e.config.HasStep {
		e.warnOfBypass(c, sandboxes)
	}
	began := time.Now()
	rules, relevant := compile(c, sandboxes)
	if e.applied != nil && rules.equal(*e.applied) {
		e.enforced = sandboxes
		return relevant, nil
	}
	e.applied = nil
	if err := e.config.apply(rules); err != nil {
		return nil, err
	}
	e.applied, e.enforced = &rules, sandboxes
	e.config.Log.Debugf("NetworkPolicy rules replaced in %s", time.Since(began).Round(100*time.Microsecond))
	return relevant, nil
}

// guard puts the rules back when another program has removed or replaced them.
func (e *Enforcer) guard(ctx context.Context) error {
	return watchCommits(ctx, func() {
		if e.checkApplied() {
			return
		}
		e.config.Log.Warnf("the nftables table inet %s is gone or stale, as after a firewall's reload, so it is written again", tableName)
		e.retry(ctx, func(context.Context) error { return e.sync() })
	})
}

// checkApplied reports whether the rules are in force, and else has the next sync write them.
func (e *Enforcer) checkApplied() bool {
	e.syncing.Lock()
	defer e.syncing.Unlock()
	intact := e.config.inForce()
	if !intact {
		e.applied = nil
	}
	return intact
}

// sameEssentials reports whether two clusters have the same policies and the same pods on this node.
// The mirror replaces whatever changes, so pointers tell.
func sameEssentials(a, b *cluster) bool {
	return slices.Equal(a.Policies, b.Policies) && slices.Equal(a.localPods(), b.localPods())
}

func (e *Enforcer) keepSaved(ctx context.Context) {
	for ctx.Err() == nil {
		now, synced := e.saveNow.Next(), e.synced.Next()
		e.retry(ctx, e.save)
		await(ctx, now, synced, routineSaveDelay)
	}
}

func (e *Enforcer) save(context.Context) error {
	e.mu.Lock()
	relevant := e.relevant
	e.mu.Unlock()
	if relevant == nil {
		return nil
	}
	return e.config.saveCluster(relevant)
}
