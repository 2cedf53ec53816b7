package dial

import (
	"context"
	"errors"
	"net"
	"time"
)

// Func connects to a host and port.
type Func = func(ctx context.Context, address string) (net.Conn, error)

// Race dials the addresses in order and returns the first connection made. Each
// has a head start on the next, unless it fails sooner. If all fail, the error
// is that of the earliest address whose dial was not merely cancelled.
func Race(ctx context.Context, addresses []string, headStart time.Duration, dial Func) (net.Conn, string, error) {
	type result struct {
		index int
		conn  net.Conn
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, decided := make(chan result), make(chan struct{})
	defer close(decided)

	failures := make([]error, len(addresses))
	for started, failed := 0, 0; failed < len(addresses); {
		var next <-chan time.Time
		if started < len(addresses) {
			go func(index int) {
				conn, err := dial(ctx, addresses[index])
				select {
				case results <- result{index, conn, err}:
				case <-decided:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(started)
			started++
			next = time.After(headStart)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, addresses[r.index], nil
			}
			failures[r.index] = r.err
			failed++
		case <-next:
		}
	}
	for _, err := range failures {
		if !errors.Is(err, context.Canceled) {
			return nil, "", err
		}
	}
	return nil, "", context.Canceled
}
