package lab

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/k3join/k3join/test/supervisor"
)

const (
	// localAPI is where an apiserver's own host reaches it, and where the control host reaches any.
	localAPI        = "127.0.0.1:6443"
	adminKubeconfig = "/root/.kube/config"
)

// Options describe a cluster. The zero value is k3s's defaults, with one server.
type Options struct {
	DualStack bool
	// FlannelBackend and EgressMode take the values of k3s server's flags.
	FlannelBackend, EgressMode string
	NoNetworkPolicy            bool
	Servers                    int
	// EtcdOnly gives the first servers no apiserver. AddServer or AdoptAPIServer brings one.
	EtcdOnly bool
	// K3sFlags go to a real k3s server; the stand-in ignores them.
	K3sFlags []string

	// StandIn uses the stand-in even with K3S_BIN set. Each option below implies it.
	StandIn      bool
	RKE2         bool
	CertLifetime time.Duration
	// Settings has the last word on the stand-in's first settings.
	Settings func(*supervisor.Settings)
}

// Cluster is a control plane with no nodes of its own.
type Cluster struct {
	*Lab
	Servers []*Server
	// Client has every right, and reaches the first apiserver whose host is connected.
	Client *kubernetes.Clientset
	// Control is the host where kubectl runs, and the stand-in's etcd, controller-manager and scheduler.
	Control *Host

	options  Options
	standIn  *standIn // nil with real k3s
	password string
	// ctx ends with the cluster.
	ctx context.Context

	apiMu    sync.Mutex
	apiHosts []*Host
}

// NewCluster starts a cluster that ends with the test, and waits until nodes can join and run pods.
func NewCluster(t T, options Options) *Cluster {
	t.Helper()
	c := &Cluster{Lab: New(t), options: options, password: "lab-password-" + supervisor.NewBootstrapToken()[7:]}
	c.ipv6 = options.DualStack
	c.Control = c.NewHost(t, "control")
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	c.ctx = ctx
	go c.forwardToAPI(c.Control.Listen(t, localAPI))

	if k3sBin() == "" || options.StandIn || options.RKE2 || options.CertLifetime != 0 || options.Settings != nil {
		c.standIn = newStandIn(t, c)
	}
	for range cmp.Or(options.Servers, 1) {
		c.addServer(t, options.EtcdOnly)
	}
	return c
}

var shared struct {
	sync.Mutex
	cluster *Cluster
}

// Shared returns the one default cluster of this process, for tests that only add nodes and pods.
func Shared(t T) *Cluster {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.cluster == nil {
		shared.cluster = NewCluster(untilExit{t}, Options{})
	}
	t.Cleanup(func() {
		if t.Failed() {
			shared.cluster.Servers[0].Host.showLogs(t)
		}
	})
	return shared.cluster
}

// untilExit leaves the clean-up to the janitor, unless the first test fails to start the cluster.
type untilExit struct{ T }

func (u untilExit) Cleanup(f func()) {
	u.T.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if shared.cluster == nil {
			f()
		}
	})
}

// Product returns "k3s" or "rke2".
func (c *Cluster) Product() string {
	if c.options.RKE2 {
		return "rke2"
	}
	return "k3s"
}

// URL returns the first server's.
func (c *Cluster) URL() string { return c.Servers[0].URL() }

// Token returns the full password token of the first server.
func (c *Cluster) Token(t T) string {
	t.Helper()
	if c.standIn != nil {
		return c.Servers[0].supervisor.Token()
	}
	return strings.TrimSpace(c.Servers[0].k3sFile(t, "token"))
}

// BootstrapToken makes a token as `k3s token create` does, and returns it with the CA's hash.
func (c *Cluster) BootstrapToken(t T) string {
	t.Helper()
	token := supervisor.NewBootstrapToken()
	id, secret, _ := strings.Cut(token, ".")
	_, err := c.systemSecrets().Create(c.ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: bootstrapSecret(token)},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true",
			"auth-extra-groups": "system:bootstrappers:" + c.Product() + ":default-node-token",
		},
	}, metav1.CreateOptions{})
	check(t, err)
	pin, _, _ := strings.Cut(c.Token(t), "::")
	return pin + "::" + token
}

// DeleteBootstrapToken revokes a token from BootstrapToken.
func (c *Cluster) DeleteBootstrapToken(t T, token string) {
	t.Helper()
	check(t, c.systemSecrets().Delete(c.ctx, bootstrapSecret(token), metav1.DeleteOptions{}))
}

func bootstrapSecret(token string) string {
	id, _, _ := strings.Cut(token[strings.LastIndex(token, ":")+1:], ".")
	return "bootstrap-token-" + id
}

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

// waitForPodSupport waits for what the controller-manager must make before any pod can start.
func (c *Cluster) waitForPodSupport(t T) {
	t.Helper()
	Eventually(t, "the default namespace to take pods", func() error {
		_, account := c.Client.CoreV1().ServiceAccounts("default").Get(c.ctx, "default", metav1.GetOptions{})
		_, rootCA := c.Client.CoreV1().ConfigMaps("default").Get(c.ctx, "kube-root-ca.crt", metav1.GetOptions{})
		_, role := c.Client.RbacV1().ClusterRoleBindings().Get(c.ctx, "system:"+c.Product()+"-controller", metav1.GetOptions{})
		return errors.Join(account, rootCA, role)
	})
}

func (o Options) ranges() (pods, services string) {
	if o.DualStack {
		return "10.42.0.0/16,fd42::/56", "10.43.0.0/16,fd43::/112"
	}
	return "10.42.0.0/16", "10.43.0.0/16"
}
