package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"github.com/k3join/k3join/internal/retry"
	"github.com/k3join/k3join/pkg/executor"
	"github.com/k3join/k3join/pkg/join"
)

const (
	// clientCertCache is how long client-go keeps a certificate before it reads the file again.
	clientCertCache = time.Second
	// reloadPatience is how long a kubelet has to serve a new certificate by itself.
	reloadPatience = 5 * time.Second
)

// takeUpCertificates puts renewed certificates to use without a restart, if it can.
func (a *Agent) takeUpCertificates(context.Context) error {
	held := a.state.Certificates
	current := signatures(held[join.KubeletServing], held[join.Kubelet], held[join.KubeProxy], held[join.Controller])
	if _, seen := a.applied["new certificates"]; !seen {
		a.applied["new certificates"] = current
	}
	kubeletAddress := a.links.policy.Kubelet().String()
	a.keep(current, executor.Component{Name: "new certificates", Run: func(ctx context.Context) error {
		a.links.tunnels.Wake()
		select {
		case <-time.After(clientCertCache):
		case <-ctx.Done():
			return ctx.Err()
		}
		a.log.Infof("using new certificates, which end on %s", held[join.Kubelet].NotAfter.UTC().Format(time.RFC3339))
		a.links.api.Load().Reconnect()
		a.wake.Fire()

		patience, cancel := context.WithTimeout(ctx, reloadPatience)
		defer cancel()
		err := retry.Loop{Log: a.log, Quiet: 2 * reloadPatience}.Do(patience, func(ctx context.Context) error {
			return serves(ctx, kubeletAddress, held[join.KubeletServing])
		})
		if errors.Is(err, errOldCertificate) && ctx.Err() == nil { // before v1.32 a kubelet reads the file only once
			a.kubeletRestarts.Add(1)
			a.changed.Fire()
		}
		return nil
	}})
	return nil
}

var errOldCertificate = errors.New("the kubelet still serves its old certificate")

func serves(ctx context.Context, address string, want *x509.Certificate) error {
	config := &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12} //nolint:gosec // it must be this very certificate
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !state.PeerCertificates[0].Equal(want) {
			return errOldCertificate
		}
		return nil
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
