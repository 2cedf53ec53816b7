package cri

import (
	"path/filepath"
	"slices"
	"strings"
)

// childEnv is what a child gets on top of the agent's environment.
func (c Config) childEnv(morePath ...string) []string {
	return append(slices.Clone(c.Env), "PATH="+pathList(slices.Concat(c.SearchPath, morePath)))
}

func pathList(dirs []string) string { return strings.Join(dirs, string(filepath.ListSeparator)) }
