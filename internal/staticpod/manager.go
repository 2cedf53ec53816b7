package staticpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/sirupsen/logrus"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/k3join/k3join/internal/retry"
	"github.com/k3join/k3join/pkg/executor"
)

const (
	// settleTime is how long the directory must be still. An editor may remove a file on its way to saving it.
	settleTime = 500 * time.Millisecond
	// rewatchDelay is for a directory that cannot be watched, as one that is not there yet.
	rewatchDelay = 5 * time.Second
)

// Runtime is the part of a cri.Client that a Manager uses.
type Runtime interface {
	runtimeapi.RuntimeServiceClient
	RemoveSandboxes(context.Context, func(*runtimeapi.PodSandbox) bool) error
}

// Config says where a node's static pods are, and what runs them.
type Config struct {
	Dir         string // the operator's; if it is empty, no pod is wanted
	ManifestDir string // the kubelet's
	RecordDir   string // for what is known of the state directories
	KubeletLog  string // for messages

	Runtime  Runtime
	Executor *executor.Executor
	// NodeIP returns the address of a pod on the host's network.
	NodeIP func() netip.Addr
	// RestartKubelet must not wait.
	RestartKubelet func()
	Log            logrus.FieldLogger
}

// Manager keeps the kubelet's static pods in step with the operator's directory.
// Call CleanUp, start the kubelet, and then Run; no two of its methods may run at once.
type Manager struct {
	Config
	mountPoints func() ([]string, error)
	board       board

	folder    folder
	published map[string]*manifest // by the pod's name
	// wasReady holds the instances that have passed their probes. From then on they are the kubelet's to keep running.
	wasReady map[string]bool
}

// New returns a Manager, and changes nothing.
func New(config Config) *Manager {
	return &Manager{Config: config, mountPoints: hostMountPoints, board: board{executor: config.Executor}, wasReady: map[string]bool{}}
}

func (m *Manager) kubeletDir() kubeletDir { return kubeletDir(m.ManifestDir) }

func (m *Manager) load() {
	m.published, _ = m.kubeletDir().read()
	m.folder = readFolder(m.Dir, m.published)
	m.board.showProblems(m.folder.problems)
}

// Run publishes each pod once those that it follows are ready, and follows the directory until ctx ends.
func (m *Manager) Run(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("static pods: watching %s: %w", m.Dir, err)
	}
	defer watcher.Close()
	for err == nil {
		err = m.serveUntilChange(ctx, watcher)
	}
	for _, pod := range m.published { // for a pod that wrote its first data after it was ready
		m.refreshState(pod, false)
	}
	return err
}

func (m *Manager) serveUntilChange(ctx context.Context, watcher *fsnotify.Watcher) error {
	var changed <-chan time.Time
	if watcher.Add(m.Dir) != nil { // load reports a directory that cannot be read
		changed = time.After(rewatchDelay)
	}
	m.load()
	withdrew, err := m.sweep(func(*manifest) error { return nil })
	if withdrew && m.kubeletIsAlone() {
		m.Log.Info("restarting the kubelet, which cannot drop a static pod before it has reached an apiserver")
		m.RestartKubelet()
	}
	if err != nil {
		return err
	}

	var starting sync.WaitGroup
	defer starting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	starting.Go(func() {
		// The gates say what each pod waits for, so this loop logs nothing. It ends once all have been ready.
		silent := &logrus.Logger{Level: logrus.PanicLevel}
		_ = retry.Loop{Log: silent, First: 20 * time.Millisecond, Max: 5 * time.Second, Eager: 5 * time.Minute}.Do(ctx, m.advance)
	})
	for {
		select {
		case <-watcher.Events:
			changed = time.After(settleTime)
		case <-watcher.Errors: // events were lost
			changed = time.After(settleTime)
		case <-changed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// kubeletIsAlone reports that there has been no apiserver. Until the kubelet has heard from all its
// sources of pods, it stops none whose manifest is gone, nor starts another of that name.
func (m *Manager) kubeletIsAlone() bool { return !m.Executor.APIServerReady().Closed() }

var errWaiting = errors.New("some static pods are not ready")

// advance probes the pods that something waits for, and publishes those whose turn has come.
func (m *Manager) advance(ctx context.Context) error {
	pods, err := listPods(ctx, m.Runtime)
	if err != nil {
		return err
	}
	if m.kubeletIsAlone() && slices.ContainsFunc(pods, func(pod runtimePod) bool { return m.isWithdrawn(pod.sandbox) }) {
		err = m.remove(ctx, m.isWithdrawn) // the next round sees what is left
	}
	probed := m.probeAwaited(ctx, pods)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	before := len(m.published)
	waits := m.publishReady(pods, probed)
	pending := len(waits) > 0
	for name, pod := range m.published {
		if failure, tried := probed[name]; tried && failure == nil && !m.wasReady[pod.instance()] {
			m.wasReady[pod.instance()] = true
			m.refreshState(pod, true) // what it made of its directory while it started is no reset
		}
		if waits[name] = nil; !m.wasReady[pod.instance()] {
			waits[name], pending = cmp.Or(probed[name], m.notStarted()), true
		}
	}
	m.board.showPods(waits)
	switch {
	case len(m.published) > before:
		return retry.Progress(errWaiting)
	case pending:
		return errWaiting
	}
	return err
}

// probeAwaited probes the published pods that have not been ready yet, or that an unpublished one follows.
func (m *Manager) probeAwaited(ctx context.Context, pods []runtimePod) map[string]error {
	var needed []string
	for _, name := range m.unpublished() {
		needed = append(needed, m.folder.pods[name].after()...)
	}
	results := map[string]error{}
	var mu sync.Mutex
	var probes sync.WaitGroup
	for name, pod := range m.published {
		if !m.wasReady[pod.instance()] || slices.Contains(needed, name) {
			probes.Go(func() {
				err := m.probe(ctx, pod, pods)
				mu.Lock()
				defer mu.Unlock()
				results[name] = err
			})
		}
	}
	probes.Wait()
	return results
}

// unpublished returns the names of the pods that are wanted, have a good file, and are not published.
func (m *Manager) unpublished() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.folder.pods)), func(name string) bool {
		return m.published[name] != nil || m.folder.problems[m.folder.files[name]] != nil
	})
}

// publishReady publishes each pod that can be, and returns what each of the others waits for.
func (m *Manager) publishReady(pods []runtimePod, probed map[string]error) map[string]error {
	waits := map[string]error{}
	for _, name := range m.unpublished() {
		if err := m.publish(m.folder.pods[name], pods, probed); err != nil {
			waits[name] = err
		}
	}
	return waits
}

func (m *Manager) publish(pod *manifest, pods []runtimePod, probed map[string]error) error {
	now, _, err := m.inspectState(pod)
	if err != nil {
		return err
	}
	for _, earlier := range pod.after() {
		if failure, tried := probed[earlier]; !tried || failure != nil {
			return fmt.Errorf("it starts after %s, which is not ready", earlier)
		}
	}
	for _, old := range pods {
		// The followers of an old pod go too: they must not meet the new one with what they knew of the old.
		related := managedName(old.sandbox) == pod.Name || slices.Contains(namesIn(old.sandbox.GetAnnotations()[afterKey]), pod.Name)
		if related && m.isWithdrawn(old.sandbox) && old.hasRunningContainer() {
			return fmt.Errorf("the earlier pod %s has not stopped yet", old.sandbox.GetMetadata().GetName())
		}
	}
	if err := m.recordState(pod, now); err != nil {
		return err
	}
	copied, err := m.kubeletDir().publish(pod, m.folder.files[pod.Name])
	if err != nil {
		return err
	}
	m.Log.Infof("published static pod %s", pod.Name)
	m.published[pod.Name] = copied
	return nil
}

func (p runtimePod) hasRunningContainer() bool {
	return slices.ContainsFunc(p.containers, func(container *runtimeapi.Container) bool {
		return container.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING
	})
}
