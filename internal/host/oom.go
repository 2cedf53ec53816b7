package host

import (
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/userns"
	"golang.org/x/sys/unix"
)

// FixedOOMScore returns this process's oom_score_adj if neither it nor its
// children may lower theirs, as in an unprivileged container. Else it returns nil.
func FixedOOMScore() *int {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	if err == nil && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0 && !userns.RunningInUserNS() {
		return nil
	}
	text, _ := os.ReadFile("/proc/self/oom_score_adj")
	score, _ := strconv.Atoi(strings.TrimSpace(string(text))) // zero is the kernel's default
	return &score
}
