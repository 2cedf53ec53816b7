package cri

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/k3join/k3join/pkg/cri/internal/containerd"
	"github.com/k3join/k3join/pkg/fault"
)

func (c Config) find(program string) (string, error) {
	if path, ok := containerd.FindProgram(c.SearchPath, program); ok {
		return path, nil
	}
	return "", fault.New(fault.BadRuntime, program, fmt.Errorf("no such program in %s", pathList(c.SearchPath)),
		"install it, run k3join stage, or name its directory with --bin-dir")
}

// childEnv is what a child gets on top of the agent's environment.
func (c Config) childEnv(morePath ...string) []string {
	return append(slices.Clone(c.Env), "PATH="+pathList(slices.Concat(c.SearchPath, morePath)))
}

func pathList(dirs []string) string { return strings.Join(dirs, string(filepath.ListSeparator)) }
