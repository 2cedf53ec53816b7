package lab

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	// localAPI is where an apiserver's own host reaches it, and where the control host reaches any.
	localAPI        = "127.0.0.1:6443"
	adminKubeconfig = "/root/.kube/config"
)

// Kubectl runs kubectl on Control and returns its standard output. It fails the test if kubectl fails.
func (c *Cluster) Kubectl(t T, args ...string) string {
	t.Helper()
	return c.Control.Run(t, append([]string{"kubectl"}, args...)...)
}

// TryKubectl is Kubectl for a command that may fail.
func (c *Cluster) TryKubectl(args ...string) (string, error) {
	return c.Control.Try(append([]string{"kubectl"}, args...)...)
}

// Apply applies YAML or JSON manifests.
func (c *Cluster) Apply(t T, manifests string) {
	t.Helper()
	_, err := c.Control.TryCmd(Cmd{Args: []string{"kubectl", "apply", "--validate=false", "-f", "-"}, Stdin: strings.NewReader(manifests)})
	check(t, err)
}

// setAdmin makes Client and Control's kubeconfig. The credential is a certificate and its key, as PEM.
func (c *Cluster) setAdmin(t T, ca, credential []byte) {
	t.Helper()
	var err error
	c.Client, err = kubernetes.NewForConfig(&rest.Config{
		Host: "https://" + localAPI, Dial: c.dialAPI, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca, CertData: credential, KeyData: credential},
		WarningHandler:  rest.NoWarnings{},
	})
	check(t, err)
	c.Control.install(t, Tool(t, "kubectl"))
	c.Control.WriteFile(t, adminKubeconfig, fmt.Sprintf(`{
	"apiVersion": "v1", "kind": "Config", "current-context": "lab",
	"clusters": [{"name": "lab", "cluster": {"server": "https://%s", "certificate-authority-data": %q}}],
	"users": [{"name": "lab", "user": {"client-certificate-data": %[3]q, "client-key-data": %[3]q}}],
	"contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}]
}`, localAPI, base64.StdEncoding.EncodeToString(ca), base64.StdEncoding.EncodeToString(credential)), 0o600)
}

func (c *Cluster) addAPIHost(host *Host) {
	c.apiMu.Lock()
	defer c.apiMu.Unlock()
	if !slices.Contains(c.apiHosts, host) {
		c.apiHosts = append(c.apiHosts, host)
	}
}

// dialAPI goes in by an apiserver's loopback, and hangs up when that host is cut off,
// so that a fault on one server does not blind the test.
func (c *Cluster) dialAPI(ctx context.Context, _, _ string) (net.Conn, error) {
	c.apiMu.Lock()
	hosts := slices.Clone(c.apiHosts)
	c.apiMu.Unlock()
	for _, host := range hosts {
		if link := host.linkContext(); link.Err() == nil {
			if conn, err := host.Dial(ctx, "tcp", localAPI); err == nil {
				context.AfterFunc(link, func() { _ = conn.Close() })
				return conn, nil
			}
		}
	}
	return nil, errors.New("no apiserver is running on a connected host")
}

func (c *Cluster) forwardToAPI(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			if server, err := c.dialAPI(c.ctx, "", ""); err == nil {
				splice(client, server)
			}
		}()
	}
}

// splice copies both ways until either side ends, then closes both.
func splice(a, b net.Conn) {
	pour := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_, _ = to.Close(), from.Close()
	}
	go pour(a, b)
	pour(b, a)
}
