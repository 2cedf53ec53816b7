package lab

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// hierarchy is one cgroup file system of the machine, and the lab's directory in it.
type hierarchy struct {
	mountPoint, dir string
	version2        bool
}

// findHierarchies places a lab below this process's cgroups, so that its limits hold. Version 2 gives
// no controllers to the children of a cgroup with processes, so there the lab goes at the top.
func findHierarchies(name string) ([]hierarchy, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter("/sys/fs/cgroup"))
	var found []hierarchy
	for _, mount := range mounts {
		if mount.FSType == "cgroup2" {
			found = append(found, hierarchy{mount.Mountpoint, filepath.Join(mount.Mountpoint, name), true})
			continue
		}
		for line := range strings.Lines(string(own)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			controller, _, _ := strings.Cut(fields[1], ",")
			if mount.FSType == "cgroup" && slices.Contains(strings.Split(mount.VFSOptions, ","), controller) {
				below := strings.TrimPrefix(fields[2], mount.Root)
				found = append(found, hierarchy{mount.Mountpoint, filepath.Join(mount.Mountpoint, below, name), false})
			}
		}
	}
	return found, err
}

// create makes a host's cgroup, after removing what is empty of an earlier boot's.
func (h hierarchy) create(host string) error {
	var stale []string
	_ = filepath.WalkDir(filepath.Join(h.dir, host), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			stale = append(stale, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(stale) {
		_ = os.Remove(dir)
	}
	for _, dir := range []string{h.dir, filepath.Join(h.dir, host)} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := h.inherit(dir); err != nil {
			return err
		}
	}
	return nil
}

// inherit gives a new cgroup what it needs from its parent before it can hold a process.
func (h hierarchy) inherit(dir string) error {
	if h.version2 {
		offered, err := os.ReadFile(filepath.Join(dir, "..", "cgroup.controllers"))
		for controller := range strings.FieldsSeq(string(offered)) {
			// A controller that cannot be had is for the kubelet to complain about.
			_ = os.WriteFile(filepath.Join(dir, "..", "cgroup.subtree_control"), []byte("+"+controller), 0)
		}
		return err
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if value, err := os.ReadFile(filepath.Join(dir, "..", file)); err == nil {
			if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// admit moves a process to a host's cgroup: on version 2, beside its PID 1 once that has moved.
func (h hierarchy) admit(host string, pid int) error {
	dir := filepath.Join(h.dir, host)
	if _, err := os.Stat(filepath.Join(dir, "init.scope")); err == nil && h.version2 {
		dir = filepath.Join(dir, "init.scope")
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}
