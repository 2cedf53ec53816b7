package join

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/k3join/k3join/internal/retry"
	"github.com/k3join/k3join/pkg/fault"
)

// Enroll connects to the server and syncs, until that works or ctx ends. It waits
// for a server that gives no usable answer and for a token file, and for nothing else.
func (c *Client) Enroll(ctx context.Context, ips []netip.Addr) error {
	return retry.Loop{Log: c.options.Log, Eager: 5 * time.Minute}.Do(ctx, func(ctx context.Context) error {
		session, err := c.Connect(ctx, c.options.Server.Host)
		if err == nil {
			defer session.Close()
			err = session.Sync(ctx, ips)
		}
		if err == nil || fault.CauseOf(err) == fault.NoAnswer || errors.Is(err, ErrNoToken) {
			return err
		}
		return retry.Permanent(err)
	})
}
