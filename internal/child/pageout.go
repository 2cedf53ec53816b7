package child

import (
	"fmt"
	"os"
	"time"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// settled is how long after its launch a child is taken to be through with starting.
const settled = time.Minute

// pageOutProgram has the kernel drop the code and constants of a process's program from memory. Much of
// that was touched only at the start, and the rest is read again when it is used. It needs Linux 5.10.
func pageOutProgram(pid int) error {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	program, err := process.Executable()
	if err != nil {
		return err
	}
	mappings, err := process.ProcMaps()
	if err != nil {
		return err
	}
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(fd)
	for _, mapping := range mappings {
		if mapping.Pathname != program || mapping.Perms.Write {
			continue
		}
		pages := unix.RemoteIovec{Base: mapping.StartAddr, Len: int(mapping.EndAddr - mapping.StartAddr)}
		if _, _, errno := unix.Syscall6(unix.SYS_PROCESS_MADVISE, uintptr(fd), uintptr(unsafe.Pointer(&pages)), 1, unix.MADV_PAGEOUT, 0, 0); errno != 0 {
			return fmt.Errorf("paging out %s: %w", program, errno)
		}
	}
	return nil
}
