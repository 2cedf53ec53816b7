package agent

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k3join/k3join/internal/notify"
	"github.com/k3join/k3join/pkg/join"
)

// syncer runs the node's exchanges with the supervisor: the first join, and the
// same again to catch up after a start, a reconnection or a change of address, and to renew.
type syncer struct {
	client  *join.Client
	changed *notify.Signal

	mu sync.Mutex
	syncState
}

type syncState struct {
	round          int    // counts the syncs
	again          bool   // a request has come since the latest attempt began
	prefer         string // the server to ask first
	doneAt         time.Time
	failure        error
	skew           time.Duration
	trustedCA      bool      // a server has been verified
	claimedByToken bool      // as Session.UsedToken, for any sync so far
	claimed        types.UID // the Node for which claimName has succeeded
	// finalConfig means that a server which has finished starting has given its config.
	finalConfig bool
}

func (s *syncer) snapshot() syncState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.syncState
}

func (s *syncer) update(change func(*syncState)) {
	s.mu.Lock()
	change(&s.syncState)
	s.mu.Unlock()
	s.changed.Fire()
}

func (s *syncer) sawTrustedCA() bool { return s.snapshot().trustedCA }

// request asks for another sync, first with the given server if there is one.
// One that is under way goes on, so that a flapping link cannot starve it or undo its backoff.
func (s *syncer) request(server string) {
	s.update(func(state *syncState) {
		state.prefer, state.again = server, true
		if !state.doneAt.IsZero() {
			state.round, state.doneAt = state.round+1, time.Time{}
		}
	})
}
