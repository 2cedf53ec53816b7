package balancer

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
)

func TestConnectionDialledAheadIsUsedOrClosed(t *testing.T) {
	for clientAfter, wantUsed := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		synctest.Test(t, func(t *testing.T) {
			log, _ := test.NewNullLogger()
			dialled := make(chan net.Conn, 2)
			b := New("server", filepath.Join(t.TempDir(), "state"), func(context.Context, string) (net.Conn, error) {
				near, _ := net.Pipe()
				dialled <- near
				return near, nil
			}, log)
			go b.DialAhead(t.Context())
			time.Sleep(clientAfter)
			if _, err := b.serverFor(t.Context()); err != nil {
				t.Fatal(err)
			}
			ahead := <-dialled
			if used, open := len(dialled) == 0, ahead.SetDeadline(time.Time{}) == nil; used != wantUsed || open != wantUsed {
				t.Errorf("with a client after %s: used %t, open %t", clientAfter, used, open)
			}
		})
	}
}
