// Package notify tells any number of goroutines that something happened.
package notify

import (
	"context"
	"sync"
)

// Signal is a broadcast that can fire many times. The zero value is ready to use.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Next returns a channel that the next Fire closes. Take it before reading the
// state that it guards, so that no change falls between the two.
// A nil Signal never fires.
func (s *Signal) Next() <-chan struct{} {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

// Fire wakes everyone who holds a channel from Next.
func (s *Signal) Fire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Until calls check now and after each Fire, until it returns nil. If ctx ends first, it returns check's latest error.
func (s *Signal) Until(ctx context.Context, check func() error) error {
	for {
		fired := s.Next()
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-fired:
		case <-ctx.Done():
			return err
		}
	}
}
