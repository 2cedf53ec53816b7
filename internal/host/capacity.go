package host

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// Capacity is what the machine has to offer pods. A zero means that it is not known.
type Capacity struct {
	CPUs, Memory, Disk int64
	HugePages          bool
}

// ReadCapacity measures the machine, and the disk that holds or would hold dir.
func ReadCapacity(dir string) (c Capacity) {
	stat, _ := os.ReadFile("/proc/stat") // unlike runtime.NumCPU, this ignores our own affinity
	c.CPUs = int64(len(regexp.MustCompile(`(?m)^cpu\d`).FindAll(stat, -1)))
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		c.Memory = int64(system.Totalram) * int64(system.Unit)
	}
	disk := FileSystemOf(dir)
	c.Disk = int64(disk.Blocks) * int64(disk.Frsize) //nolint:unconvert // its width differs by architecture
	pools, _ := filepath.Glob("/sys/kernel/mm/hugepages/*/nr_hugepages")
	for _, pool := range pools {
		count, _ := os.ReadFile(pool)
		c.HugePages = c.HugePages || strings.TrimSpace(string(count)) != "0"
	}
	return c
}
