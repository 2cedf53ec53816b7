package join

import (
	"context"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

// oneConn is a listener that has one connection to give.
type oneConn chan net.Conn

func (l oneConn) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (oneConn) Close() error   { return nil }
func (oneConn) Addr() net.Addr { return &net.TCPAddr{} }

// answeringAfter returns a connection to a server that takes that long over each request.
func answeringAfter(t *testing.T, delay time.Duration) *http.ClientConn {
	t.Helper()
	near, far := net.Pipe()
	listener := make(oneConn, 1)
	listener <- far
	close(listener)
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(delay) })) //nolint:errcheck // ends with the listener
	transport := newTransport(func(context.Context, string, string) (net.Conn, error) { return near, nil })
	client, err := transport.NewClientConn(t.Context(), "https", "server:6443")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestSecondRequestOverlapsTheFirstOnlyOnAnIdleServer(t *testing.T) {
	const ms = time.Millisecond
	for name, test := range map[string]struct{ roundTrip, ping, first, want time.Duration }{
		"idle":             {ms, ms, 200 * ms, scryptTime},
		"idle and distant": {200 * ms, 200 * ms, 400 * ms, 200 * ms},
		"quick":            {ms, ms, 50 * ms, 50 * ms},
		"busy":             {ms, 100 * ms, 5000 * ms, 5000 * ms},
		"busy and distant": {200 * ms, 300 * ms, 5000 * ms, 5000 * ms},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := &conn{host: "server:6443", http: answeringAfter(t, test.ping), roundTrip: test.roundTrip}
			signed, began := make(chan struct{}), time.Now()
			defer time.AfterFunc(test.first, func() { close(signed) }).Stop()
			if err := c.awaitTurn(t.Context(), signed); err != nil || time.Since(began) != test.want {
				t.Errorf("%s: went after %s, want %s (%v)", name, time.Since(began), test.want, err)
			}
		})
	}
}
