package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// showLogs prints the end of each log, and keeps a whole copy.
func (h *Host) showLogs(t T) {
	kept := filepath.Join(os.TempDir(), "k3join-logs", filepath.Base(h.lab.dir), h.Name)
	check(t, os.MkdirAll(kept, 0o700))
	for _, pattern := range []string{
		filepath.Join(h.dir(), "logs/*"), h.DiskPath("/var/lib/rancher/*/agent/*.log"), h.DiskPath("/var/lib/rancher/*/agent/*/*.log"),
	} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if data, _ := os.ReadFile(path); len(data) > 0 {
				copied := filepath.Join(kept, filepath.Base(path))
				check(t, os.WriteFile(copied, data, 0o600))
				t.Logf("the end of %s:\n%s", copied, tail(string(data)))
			}
		}
	}
}

func tail(log string) string {
	lines := strings.Split(strings.TrimSpace(log), "\n")
	var out strings.Builder
	for _, line := range lines[max(0, len(lines)-15):] {
		fmt.Fprintf(&out, "%.400s\n", line)
	}
	return out.String()
}
