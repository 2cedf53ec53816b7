package supervisor_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/k3join/k3join/test/supervisor"
)

// exchange is one request to a real k3s server, and its answer.
type exchange struct {
	Request string
	Sent    []string
	Status  int
	Headers map[string]string
	Body    string
}

// call is a request as an agent named capnode would make it.
type call struct {
	user, password, bearer string
	cert                   *tls.Certificate
	header                 http.Header
	body                   []byte
}

func TestAnswersMatchARealServer(t *testing.T) {
	data, err := os.ReadFile("../../testdata/responses.json")
	check(t, err)
	var recorded map[string]exchange
	check(t, json.Unmarshal(data, &recorded))
	// That answer is the apiserver's.
	delete(recorded, "err.unknown-path")

	for name, want := range recorded {
		t.Run(name, func(t *testing.T) {
			settings := supervisor.Defaults("k3s")
			settings.Config.SupervisorPort = 6443
			server := supervisor.Start(t, settings)
			c := usualCall(t, server, want)
			arrange(t, name, server, c)
			got := c.do(t, server, want.Request)

			if got.Status != want.Status {
				t.Fatalf("status %d, want %d: %s", got.Status, want.Status, got.Body)
			}
			for _, key := range []string{"Content-Type", "Connection", "Upgrade"} {
				if got.Headers[key] != want.Headers[key] {
					t.Errorf("%s is %q, want %q", key, got.Headers[key], want.Headers[key])
				}
			}
			compareBodies(t, got.Body, want.Body)
			if requests := server.Record().Requests; len(requests) != 1 || requests[0].Status != want.Status {
				t.Errorf("recorded %+v, want one request with status %d", requests, want.Status)
			}
		})
	}
}

func usualCall(t *testing.T, server *supervisor.Server, want exchange) *call {
	c := &call{header: http.Header{}}
	c.header.Set("k3s-Node-Name", "capnode")
	c.header.Set("k3s-Node-Password", "node password")
	c.header.Set("k3s-Node-IP", "10.77.0.99")
	if strings.HasPrefix(want.Request, http.MethodPost) {
		var err error
		c.body, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, supervisor.NewKey())
		check(t, err)
	}
	if slices.Contains(want.Sent, "Basic") {
		c.user, c.password = "node", server.Settings().Password
	}
	if slices.Contains(want.Sent, "Bearer") {
		c.bearer = server.Memory().AddBootstrapToken()
	}
	if slices.Contains(want.Sent, "client certificate") {
		c.cert = kubeletCert(server, "capnode")
	}
	return c
}

func kubeletCert(server *supervisor.Server, node string) *tls.Certificate {
	return new(server.Settings().ClientCA.Issue(supervisor.Leaf{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}))
}

// arrange sets up what the name of a recorded case says.
func arrange(t *testing.T, name string, server *supervisor.Server, c *call) {
	switch name {
	case "apiservers":
		server.Update(func(s *supervisor.Settings) { s.APIServers = []string{"10.77.0.10:6443"} })
	case "client-kubelet.crt.pem-csr":
		c.body = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: c.body})
	case "client-kubelet.crt.empty-post":
		c.body = nil
	case "config.user-server":
		c.user = "server"
	case "err.wrong-user":
		c.user = "nobody"
	case "err.wrong-password", "config.client-cert-and-wrong-password":
		c.password = "wrong"
	case "client-kubelet.crt.client-cert-only":
		server.Memory().AddNode("agent")
		c.header.Set("k3s-Node-Name", "agent")
		c.cert = kubeletCert(server, "agent")
	case "client-kubelet.crt.uppercase-name":
		c.header.Set("k3s-Node-Name", "CapNode")
	case "err.name-differs-from-client-cert":
		c.header.Set("k3s-Node-Name", "other")
	case "serving-kubelet.crt.no-node-ip":
		c.header.Del("k3s-Node-IP")
	case "err.bad-node-ip":
		c.header.Set("k3s-Node-IP", "nonsense")
	case "err.missing-node-name":
		c.header.Del("k3s-Node-Name")
	case "err.missing-node-password":
		c.header.Del("k3s-Node-Password")
	case "err.node-password-rejected":
		c.do(t, server, "POST /v1-k3s/client-kubelet.crt")
		server.ResetRecord()
		c.header.Set("k3s-Node-Password", "another")
	case "err.unknown-bootstrap-token", "err.expired-bootstrap-token":
		server.Memory().ExpireBootstrapToken(c.bearer)
	case "connect", "err.connect-with-password":
		c.header.Set("Connection", "Upgrade")
		c.header.Set("Upgrade", "websocket")
		c.header.Set("Sec-WebSocket-Version", "13")
		c.header.Set("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
	}
	if strings.HasPrefix(name, "starting.") {
		phase := supervisor.Starting
		if strings.HasSuffix(name, ".2") {
			phase = supervisor.CoreNotReady
		}
		server.Update(func(s *supervisor.Settings) { s.Phase = phase })
	}
}

func (c *call) do(t *testing.T, server *supervisor.Server, line string) exchange {
	method, path, _ := strings.Cut(line, " ")
	request, err := http.NewRequestWithContext(t.Context(), method, server.URL()+path, bytes.NewReader(c.body))
	check(t, err)
	request.Header = c.header.Clone()
	if c.user != "" {
		request.SetBasicAuth(c.user, c.password)
	}
	if c.bearer != "" {
		request.Header.Set("Authorization", "Bearer "+c.bearer)
	}
	config := &tls.Config{RootCAs: server.Settings().ServerCA.Pool()}
	if c.cert != nil {
		config.Certificates = []tls.Certificate{*c.cert}
	}
	response, err := (&http.Transport{TLSClientConfig: config}).RoundTrip(request)
	check(t, err)
	defer response.Body.Close()

	got := exchange{Status: response.StatusCode, Headers: map[string]string{}}
	for key := range response.Header {
		got.Headers[key] = response.Header.Get(key)
	}
	if response.Close {
		got.Headers["Connection"] = "close"
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		body, err := io.ReadAll(response.Body)
		check(t, err)
		got.Body = string(body)
	}
	return got
}

func compareBodies(t *testing.T, got, want string) {
	if strings.Contains(want, "ClusterDomain") {
		var gotFields, wantFields map[string]json.RawMessage
		check(t, json.Unmarshal([]byte(got), &gotFields))
		check(t, json.Unmarshal([]byte(want), &wantFields))
		for key, value := range gotFields {
			if !bytes.Equal(value, wantFields[key]) {
				t.Errorf("%s is %s, want %s", key, value, wantFields[key])
			}
		}
		return
	}
	if strings.HasPrefix(want, "-----BEGIN") {
		got, want = describePEM(t, got), describePEM(t, want)
	}
	if got != want {
		t.Errorf("body:\n%s\nwant:\n%s", got, want)
	}
}

// describePEM keeps what two clusters' certificates have in common.
func describePEM(t *testing.T, text string) string {
	out := fmt.Sprintln("key:", strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "EC key stood here"))
	for block, rest := pem.Decode([]byte(text)); block != nil && block.Type == "CERTIFICATE"; block, rest = pem.Decode(rest) {
		cert, err := x509.ParseCertificate(block.Bytes)
		check(t, err)
		subject, _, _ := strings.Cut(cert.Subject.String(), "@")
		issuer, _, _ := strings.Cut(cert.Issuer.String(), "@")
		out += fmt.Sprintln(subject, issuer, cert.IsCA, cert.KeyUsage, cert.ExtKeyUsage, cert.DNSNames, cert.IPAddresses)
	}
	return out
}

func TestRotatedCAIsTrustedThroughEitherRoot(t *testing.T) {
	old := supervisor.NewCA("old")
	rotated := old.Rotate("new")
	server := supervisor.Start(t, supervisor.Defaults("rke2"))
	server.Update(func(s *supervisor.Settings) { s.ServerCA = rotated })

	for _, root := range []*x509.Certificate{old.Bundle[0], rotated.Bundle[1]} {
		pool := x509.NewCertPool()
		pool.AddCert(root)
		dialer := tls.Dialer{Config: &tls.Config{RootCAs: pool, ServerName: "kubernetes.default.svc", NextProtos: []string{"h2"}}}
		conn, err := dialer.DialContext(t.Context(), "tcp", server.Addr())
		check(t, err)
		state := conn.(*tls.Conn).ConnectionState()
		if subject := state.PeerCertificates[0].Subject.String(); subject != "CN=rke2,O=rke2" || state.NegotiatedProtocol != "h2" {
			t.Errorf("got %s over %q", subject, state.NegotiatedProtocol)
		}
		check(t, conn.Close())
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
