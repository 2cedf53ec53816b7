package join

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/k3join/k3join/internal/dial"
	"github.com/k3join/k3join/internal/retry"
	"github.com/k3join/k3join/pkg/fault"
)

const (
	// startingPace is short because a server that says it is starting is about to be ready.
	startingPace = 800 * time.Millisecond
	// maxRetryAfter keeps one answer from silencing a node for good.
	maxRetryAfter = 10 * time.Minute
)

// errCertificateRefused marks a 401 for the node's certificate, after which the token is worth a try.
var errCertificateRefused = errors.New("refuses the node's certificate")

func handshakeFailure(server string, err error) error {
	if _, explained := errors.AsType[*fault.Error](err); explained {
		return err
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return notSupervisor(server, nil, "it does not speak TLS")
	}
	return fault.New(fault.NoAnswer, "TLS", fmt.Errorf("%s accepted the connection but the handshake failed: %w", server, dial.Plain(err)),
		"check that the server is healthy, and that a load balancer before it has a live backend")
}

// notSupervisor may be given the peer's unverified certificate, which only picks the advice.
func notSupervisor(server string, leaf *x509.Certificate, evidence string) error {
	fix := "check the URL's host and port: 6443 for k3s, 9345 for RKE2"
	if leaf != nil && leaf.Subject.CommonName == "kube-apiserver" && strings.HasPrefix(leaf.Issuer.CommonName, string(RKE2)) {
		fix = "that is the apiserver of an RKE2 cluster, so use port 9345"
	}
	return fault.New(fault.NoAnswer, "server", fmt.Errorf("%s is not a k3s or RKE2 supervisor: %s", server, evidence), fix)
}

// refusal words an answer other than 200 from a verified supervisor.
func (c *conn) refusal(path, nodeName string, got answer) error {
	message := got.message()
	switch {
	case got.status == http.StatusUnauthorized && c.authorization.Reveal() == "":
		return fault.New(fault.TokenRefused, "credentials", fmt.Errorf("%s %w (%.200q)", c.server, errCertificateRefused, message), "")
	case got.status == http.StatusUnauthorized:
		return fault.New(fault.TokenRefused, "token", fmt.Errorf("%s refuses the token, which is wrong, expired or rotated", c.server),
			fmt.Sprintf("take the one in %s/server/agent-token on a server, or make one with `%s token create`", c.product.DataDir(), c.product))
	case got.status == http.StatusForbidden && strings.HasSuffix(message, "hash does not match"):
		return fault.New(fault.NameTaken, "node name", fmt.Errorf("%s holds the name %q for another node password", c.server, nodeName),
			fmt.Sprintf("choose another --node-name, or if that machine is gone free the name with "+
				"`kubectl delete node %[1]s --ignore-not-found && kubectl -n kube-system delete secret %[1]s.node-password.%[2]s --ignore-not-found`", nodeName, c.product))
	}
	return Unavailable(c.server, path, got.status, got.header, got.body)
}

// Unavailable words an answer that says "not now", and marks it with the pace at which to ask again.
func Unavailable(server, path string, status int, header http.Header, body []byte) error {
	message := answer{body: body}.message()
	err := fault.New(fault.NoAnswer, "server", fmt.Errorf("%s answers %s with %d (%.200q)", server, path, status, message), "if this lasts, check the server's log")
	if status == http.StatusServiceUnavailable {
		err = fault.New(fault.NoAnswer, "server", fmt.Errorf("%s is still starting (%.200q)", server, message), "if this lasts, check the server's log")
	}
	if wait := retryAfter(header.Get("Retry-After")); wait > 0 {
		return retry.After(min(wait, maxRetryAfter), err)
	}
	if status == http.StatusServiceUnavailable {
		return retry.Within(startingPace, err)
	}
	return err
}

func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at)
	}
	return 0
}

// message returns the text of a Kubernetes Status, or else the body itself.
func (a answer) message() string {
	var status struct{ Message string }
	if json.Unmarshal(a.body, &status) == nil && status.Message != "" {
		return status.Message
	}
	return strings.TrimSpace(string(a.body))
}
