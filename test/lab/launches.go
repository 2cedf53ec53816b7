package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Launches records when a host starts k3join, k3s or a program of `make tools`. The kernel tells it
// through fanotify, so it is finer than ProcessInfo.Started and polls nothing.
type Launches struct {
	host   *Host
	events *os.File
	fd     int

	mu               sync.Mutex
	first, firstRead time.Time
	latestOf         map[int32]time.Time // by process ID
}

// WatchLaunches records from now until the host loses power.
func (h *Host) WatchLaunches(t T) *Launches {
	t.Helper()
	fd, err := unix.FanotifyInit(unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY|unix.O_CLOEXEC)
	check(t, os.NewSyscallError("fanotify_init", err))
	l := &Launches{host: h, fd: fd, events: os.NewFile(uintptr(fd), "fanotify"), latestOf: map[int32]time.Time{}}
	t.Cleanup(func() { _ = l.events.Close() })
	// Other hosts run the same files, but through mounts of their own.
	for _, dir := range sharedDirs(t) {
		l.mark(t, unix.FAN_MARK_MOUNT, unix.FAN_OPEN_EXEC, dir)
	}
	go l.record()
	return l
}

// WatchReads makes a folder, and has FirstRead follow its files.
func (l *Launches) WatchReads(t T, dir string) {
	t.Helper()
	l.host.Run(t, "mkdir", "-p", dir)
	l.mark(t, unix.FAN_MARK_INODE, unix.FAN_ACCESS|unix.FAN_EVENT_ON_CHILD, dir)
}

func (l *Launches) mark(t T, kind uint, events uint64, path string) {
	t.Helper()
	check(t, l.host.enter(unix.CLONE_NEWNS, func() error {
		return os.NewSyscallError("fanotify_mark", unix.FanotifyMark(l.fd, unix.FAN_MARK_ADD|kind, events, unix.AT_FDCWD, path))
	}))
}

func (l *Launches) record() {
	for buffer := make([]byte, 4096); ; {
		n, err := l.events.Read(buffer)
		if errors.Is(err, os.ErrClosed) {
			return
		}
		now, batch := time.Now(), bytes.NewReader(buffer[:n])
		var event unix.FanotifyEventMetadata
		for binary.Read(batch, binary.NativeEndian, &event) == nil {
			_ = unix.Close(int(event.Fd))
			l.note(event, now)
		}
	}
}

func (l *Launches) note(event unix.FanotifyEventMetadata, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if event.Mask&unix.FAN_ACCESS != 0 && l.firstRead.IsZero() {
		l.firstRead = now
	}
	if event.Mask&unix.FAN_OPEN_EXEC != 0 {
		l.latestOf[event.Pid] = now
		if l.first.IsZero() {
			l.first = now
		}
	}
}

// First returns the time of the first launch, or zero.
func (l *Launches) First() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.first
}

// FirstRead returns the time at which a file was first read in a folder of WatchReads, or zero.
func (l *Launches) FirstRead() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.firstRead
}

// Of returns when a program that still runs was launched, or zero. So a run that only asked for its version does not count.
func (l *Launches) Of(program string) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	for pid, launched := range l.latestOf {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); strings.TrimSpace(string(name)) == program {
			return launched
		}
	}
	return time.Time{}
}
