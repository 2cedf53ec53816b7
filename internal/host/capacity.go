package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"
)

// Capacity is what the machine has to offer pods. A zero means that it is not known.
type Capacity struct {
	CPUs, Memory, Disk int64
	// HugePages has the number of pages that are set aside, by their size in bytes.
	HugePages map[int64]int64
}

// ReservesHugePages reports whether any memory is set aside as huge pages.
func (c Capacity) ReservesHugePages() bool {
	for _, count := range c.HugePages {
		if count > 0 {
			return true
		}
	}
	return false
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
	c.HugePages = map[int64]int64{}
	for _, pool := range pools {
		var kB, count int64
		text, _ := os.ReadFile(pool)
		if _, err := fmt.Sscanf(filepath.Base(filepath.Dir(pool))+" "+string(text), "hugepages-%dkB %d", &kB, &count); err == nil {
			c.HugePages[kB<<10] = count
		}
	}
	return c
}
