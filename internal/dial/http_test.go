package dial

import (
	"errors"
	"net"
	"net/url"
	"syscall"
	"testing"
)

func TestPlainHTTPKeepsOnlyTheCause(t *testing.T) {
	reset := &net.OpError{Op: "read", Source: &net.TCPAddr{Port: 40000}, Err: syscall.ECONNRESET}
	err := PlainHTTP(&url.Error{Op: "Get", URL: "https://server.example/?key=s3cret", Err: reset})
	if !errors.Is(err, syscall.ECONNRESET) || err.Error() != syscall.ECONNRESET.Error() {
		t.Errorf("error = %v", err)
	}
}
