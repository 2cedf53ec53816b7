package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/k3join/k3join/internal/atomicfile"
)

const format = 1

// Node is what the agent and its CNI step must agree on. It is part of the CNI file.
type Node struct {
	Name         string         `json:"nodeName"`
	StateDir     string         `json:"stateDir"`    // outlasts a reboot
	RunDir       string         `json:"runDir"`      // does not
	ManifestDir  string         `json:"manifestDir"` // the kubelet's static pods
	ServiceCIDRs []netip.Prefix `json:"serviceCIDRs"`
}

// sandbox is the CNI step's record of a pod's network, written before the pod has a process.
type sandbox struct {
	Format int    `json:"format"`
	Netns  string `json:"netns"`
	// Static says that the pod need not be in the API.
	Static bool `json:"static,omitempty"`
	Pod    pod  `json:"pod"`
}

type savedCluster struct {
	Format int `json:"format"`
	cluster
}

func clusterPath(stateDir string) string { return filepath.Join(stateDir, "policies.json") }

func (n Node) socketPath() string { return filepath.Join(n.RunDir, "policy.sock") }

func (n Node) sandboxPath(id string) string { return filepath.Join(n.RunDir, "sandboxes", id+".json") }

func (n Node) saveCluster(c *cluster) error {
	data, err := json.Marshal(savedCluster{Format: format, cluster: *c})
	if err != nil {
		return err
	}
	return atomicfile.Write(clusterPath(n.StateDir), data, 0o600)
}

func (n Node) loadCluster() (*cluster, error) {
	path := clusterPath(n.StateDir)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var saved savedCluster
	if json.Unmarshal(data, &saved) != nil || saved.Format != format {
		return nil, fmt.Errorf("%s is damaged or of another format", path)
	}
	return &saved.cluster, nil
}

func (n Node) saveSandbox(id string, s *sandbox) error {
	data, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return atomicfile.Write(n.sandboxPath(id), data, 0o600)
}

func (n Node) loadSandboxes() ([]*sandbox, error) {
	dir := filepath.Dir(n.sandboxPath(""))
	names, _ := fs.Glob(os.DirFS(dir), "*.json") // the pattern is well formed
	var sandboxes []*sandbox
	for _, name := range names {
		path := filepath.Join(dir, name)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // its pod has just ended
		} else if err != nil {
			return nil, err
		}
		s := &sandbox{}
		if json.Unmarshal(data, s) != nil || s.Format != format {
			continue // the API's addresses stand in, as for a pod that a stock agent started
		}
		if _, err := os.Lstat(s.Netns); errors.Is(err, fs.ErrNotExist) {
			_ = os.Remove(path) // it ended under another CNI file; what stays is skipped again
			continue
		}
		sandboxes = append(sandboxes, s)
	}
	return sandboxes, nil
}

// lock makes the caller the table's only writer until it closes the file. It does not wait.
func (n Node) lock() (*os.File, error) {
	if err := atomicfile.MkdirAll(n.RunDir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(n.RunDir, "policy.lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil { //nolint:gosec // a descriptor fits
		return nil, errors.Join(fmt.Errorf("locking %s: %w", file.Name(), err), file.Close())
	}
	return file, nil
}

// enforce puts the cluster's policies in force for the present sandboxes. The caller holds the lock.
func (n Node) enforce(c *cluster) error {
	sandboxes, err := n.loadSandboxes()
	if err != nil {
		return err
	}
	rules, _ := compile(c, sandboxes)
	return apply(rules, n.ServiceCIDRs)
}

// Remove ends enforcement, and forgets the saved policies, which would grow stale.
func Remove(stateDir string) error {
	return errors.Join(removeTable(), os.RemoveAll(clusterPath(stateDir)))
}
