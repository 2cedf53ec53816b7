package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"time"
)

// DialSupervisor connects to the supervisor at address. Once that is verified, it presents the kubelet's certificate.
func (c *Client) DialSupervisor(ctx context.Context, address string) (*tls.Conn, error) {
	raw, err := c.dialer.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return handshake(ctx, raw, address, c.tlsConfig(Kubelet, func(chain []*x509.Certificate) error {
		return c.verifySupervisor(address, chain, c.roots(), time.Time{})
	}), answerTimeout)
}

// APIClient returns an HTTP client for the apiserver that presents the given
// identity. dial gets the address in a request's URL, and returns the one that it reached.
func (c *Client) APIClient(identity Identity, dial func(context.Context, string) (net.Conn, string, error)) *http.Client {
	transport := newTransport(func(ctx context.Context, _, address string) (net.Conn, error) {
		raw, server, err := dial(ctx, address)
		if err != nil {
			return nil, err
		}
		config := c.tlsConfig(identity, func(chain []*x509.Certificate) error { return c.verifyAPIServer(server, chain) })
		config.NextProtos = []string{"h2", "http/1.1"}
		secured, err := handshake(ctx, raw, server, config, answerTimeout)
		if err != nil {
			return nil, err
		}
		return secured, nil
	})
	// The tunnels find a dead server sooner; these pings only keep a silent middlebox from hanging a watch.
	transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: time.Minute}
	transport.IdleConnTimeout = time.Minute
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func newTransport(dialTLS func(ctx context.Context, network, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{DialTLSContext: dialTLS, ForceAttemptHTTP2: true, MaxResponseHeaderBytes: 64 << 10}
}

// handshake closes raw if it fails.
func handshake(ctx context.Context, raw net.Conn, server string, config *tls.Config, timeout time.Duration) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	secured := tls.Client(raw, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, handshakeFailure(server, err)
	}
	return secured, nil
}
