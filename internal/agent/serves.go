package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"
)

const reloadPatience = 5 * time.Second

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
