package join

import (
	"context"
	"net/http"
	"time"
)

const (
	// scryptTime is a little more than an ordinary server takes to check one password.
	scryptTime = 110 * time.Millisecond
	// promptly is how long a server that has a core to spare takes to answer a request that costs nothing.
	promptly = 30 * time.Millisecond
)

// awaitTurn returns when the second request with the token should go out. signed is closed once the first has been answered.
//
// With a password each costs the server two scrypts, for the token and then for the node password. If the second
// follows one scrypt behind, they overlap. If it catches up, both try to record the node password, and the loser
// costs a fifth scrypt. A slow server that is idle can afford that, but a busy one cannot, so there it waits.
func (c *conn) awaitTurn(ctx context.Context, signed <-chan struct{}) error {
	idle := make(chan struct{})
	probe := time.AfterFunc(scryptTime-c.roundTrip, func() {
		began := time.Now()
		got, err := c.exchange(ctx, "/ping", nil, nil)
		if err == nil && got.status == http.StatusOK && time.Since(began) < c.roundTrip+promptly {
			close(idle)
		}
	})
	defer probe.Stop()
	select {
	case <-signed:
	case <-idle:
	case <-ctx.Done():
	}
	return ctx.Err()
}
