package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/k3join/k3join/test/lab"
)

// usage is the sum over some processes. Memory is in MiB.
type usage struct{ anonymous, resident, proportional, cpuSeconds float64 }

// usageOf sums over the host's processes that have one of the names.
func usageOf(t *testing.T, host *lab.Host, names ...string) (sum usage) {
	for _, process := range host.Processes(t) {
		// k3s rewrites its arguments into one.
		if name, _, _ := strings.Cut(process.Name, " "); !slices.Contains(names, name) {
			continue
		}
		memory := host.ReadFile(t, fmt.Sprintf("/proc/%d/smaps_rollup", process.PID))
		mib := func(field string) float64 {
			_, rest, _ := strings.Cut(memory, "\n"+field+":")
			return number(t, strings.Fields(rest)[0]) / 1024
		}
		sum.anonymous += mib("Anonymous")
		sum.resident += mib("Rss")
		sum.proportional += mib("Pss")
		sum.cpuSeconds += cpuSeconds(t, host.ReadFile(t, fmt.Sprintf("/proc/%d/stat", process.PID)))
	}
	return sum
}

// cpuSeconds reads proc_pid_stat(5), and includes the children that have ended, such as iptables.
func cpuSeconds(t *testing.T, stat string) (sum float64) {
	const ticksASecond = 100
	for _, ticks := range strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])[11:15] {
		sum += number(t, ticks) / ticksASecond
	}
	return sum
}

func number(t *testing.T, text string) float64 {
	value, err := strconv.ParseFloat(text, 64)
	must(t, err)
	return value
}
