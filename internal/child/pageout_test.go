package child

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func TestPagedOutProgramShrinksAndRunsOn(t *testing.T) {
	// The kernel leaves pages that another process maps too, that are dirty, or that have no disk to go back to.
	dir, err := os.MkdirTemp("/var/tmp", "pageout") //nolint:usetesting // /tmp may be in memory
	must(t, err)
	defer os.RemoveAll(dir)
	program := filepath.Join(dir, "bash")
	must(t, exec.CommandContext(t.Context(), "dd", "if=/bin/bash", "of="+program, "conv=fsync").Run())
	must(t, os.Chmod(program, 0o700))

	cmd := exec.CommandContext(t.Context(), program, "-c", "echo started; read -r; exit 0")
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	must(t, errors.Join(inputErr, outputErr, cmd.Start()))
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)

	before := residentBytes(t, cmd.Process.Pid)
	err = pageOutProgram(cmd.Process.Pid)
	after := residentBytes(t, cmd.Process.Pid)
	must(t, errors.Join(input.Close(), cmd.Wait()))
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		t.Skipf("needs root and Linux 5.10: %v", err)
	}
	if err != nil || after >= before {
		t.Errorf("%d bytes were resident, and then %d (%v)", before, after, err)
	}
}

func residentBytes(t *testing.T, pid int) uint64 {
	t.Helper()
	process, err := procfs.NewProc(pid)
	must(t, err)
	memory, err := process.ProcSMapsRollup()
	must(t, err)
	return memory.Rss
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
