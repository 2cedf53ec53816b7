//go:build !race

// remotedialer v0.6.1 races with itself whenever both ends close a stream, so `make test` runs this file without the detector.

package tunnel_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/k3join/k3join/test/supervisor"
)

func echo(conn net.Conn) error {
	if _, err := conn.Write([]byte("hello")); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 5))
	return err
}

func TestRefusedDialFailsOnlyThatConnection(t *testing.T) {
	settings := supervisor.Defaults("k3s")
	server := supervisor.Start(t, settings)
	_, kubelet := open(t, settings, server.Addr())
	eventually(t, "the tunnel is up", func() bool { return server.HasTunnel("n1") })

	allowed, err := server.Dial(t.Context(), "n1", kubelet)
	if err != nil {
		t.Fatal(err)
	}
	refused, err := server.Dial(t.Context(), "n1", server.Addr())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := refused.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "does not allow") {
		t.Errorf("refused dial: %v", err)
	}
	if err := echo(allowed); err != nil {
		t.Errorf("the other connection: %v", err)
	}
}
