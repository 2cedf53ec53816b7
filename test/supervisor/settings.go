package supervisor

import (
	"crypto/tls"
	"net"
	"net/http"
	"strings"
	"time"
)

// Phase is how far a server has come in starting.
type Phase int

const (
	// Ready serves everything.
	Ready Phase = iota
	// Starting answers every request with 503.
	Starting
	// CoreNotReady has no apiserver yet: /readyz and the kubelet certificates get 503, bootstrap tokens 403.
	CoreNotReady
	// EtcdOnly is CoreNotReady, but signs for a caller with the password, and checks no node password.
	EtcdOnly
)

// Settings is everything that a test can change about a server, also while it runs.
type Settings struct {
	// Product is "k3s" or "rke2".
	Product string
	Phase   Phase
	// Password is that of the users "node" and "server".
	Password string
	// Scrypt makes each password check cost what it does on a real server.
	Scrypt bool

	ServerCA, ClientCA *CA
	// SANs are added to the usual names of the serving certificate.
	SANs []string
	// ServingCert, if set, is presented in place of a certificate from ServerCA.
	ServingCert *tls.Certificate
	// CertLifetime runs from the moment of signing. CertNotBefore defaults to an hour before it.
	CertLifetime  time.Duration
	CertNotBefore time.Time
	// SendsKeys ignores signing requests and sends back a key, like servers before v1.32.1.
	SendsKeys bool

	Config Config
	// APIServers, unless nil, is the answer to /apiservers in place of the Store's.
	APIServers []string
	Store      Store

	// APIServer gets k3s's other paths; see Caller. Without it they get 503, as on an etcd-only server.
	APIServer http.Handler
	// Intercept sees each request first, and returns true if it has answered.
	Intercept func(http.ResponseWriter, *http.Request) bool
}

// Config is the part of /config that an agent has a use for.
type Config struct {
	// HTTPSPort and SupervisorPort default to the port that the request came to,
	// except that RKE2's HTTPSPort defaults to 6443.
	HTTPSPort, SupervisorPort        int
	ClusterIPRange, ServiceIPRange   *net.IPNet
	ClusterIPRanges, ServiceIPRanges []*net.IPNet
	ClusterDNS                       net.IP
	ClusterDNSs                      []net.IP
	ClusterDomain                    string
	ServiceNodePortRange             struct{ Base, Size int }
	FlannelBackend                   string
	FlannelIPv6Masq                  bool
	FlannelExternalIP                bool
	EgressSelectorMode               string
	DisableCCM                       bool
	DisableNPC                       bool
	DisableKubeProxy                 bool
	SystemDefaultRegistry            string
	EmbeddedRegistry                 bool
	SupervisorMetrics                bool
	IPSECPSK                         string
}

// Defaults returns the settings of a new, ready cluster of a product, with fresh CAs and a Memory store.
func Defaults(product string) Settings {
	config := Config{
		ClusterDNS:         net.ParseIP("10.43.0.10"),
		ClusterDNSs:        []net.IP{net.ParseIP("10.43.0.10")},
		ClusterDomain:      "cluster.local",
		FlannelBackend:     "vxlan",
		EgressSelectorMode: "agent",
		IPSECPSK:           strings.Repeat("0", 96),
	}
	config.ServiceNodePortRange.Base, config.ServiceNodePortRange.Size = 30000, 2768
	config.SetRanges("10.42.0.0/16", "10.43.0.0/16")
	if product == "rke2" {
		config.FlannelBackend, config.DisableNPC = "none", true
	}
	return Settings{
		Product:      product,
		Password:     randomText(32),
		ServerCA:     NewCA(product + "-server-ca"),
		ClientCA:     NewCA(product + "-client-ca"),
		CertLifetime: year,
		Config:       config,
		Store:        &Memory{},
	}
}

// SetRanges sets the pod and service ranges, each from comma-separated CIDRs.
func (c *Config) SetRanges(pods, services string) {
	c.ClusterIPRanges, c.ServiceIPRanges = parseRanges(pods), parseRanges(services)
	c.ClusterIPRange, c.ServiceIPRange = c.ClusterIPRanges[0], c.ServiceIPRanges[0]
}

func parseRanges(list string) []*net.IPNet {
	var ranges []*net.IPNet
	for cidr := range strings.SplitSeq(list, ",") {
		_, parsed, err := net.ParseCIDR(cidr)
		must(err)
		ranges = append(ranges, parsed)
	}
	return ranges
}

// Token returns the full token: the CA's hash and the password.
func (s *Settings) Token() string { return "K10" + s.ServerCA.Hash() + "::server:" + s.Password }

// ServingNames returns the names that the supervisor and the apiserver answer to.
func (s *Settings) ServingNames() []string {
	return append([]string{
		"127.0.0.1", "::1", "localhost", "10.43.0.1", "kubernetes", "kubernetes.default",
		"kubernetes.default.svc", "kubernetes.default.svc." + s.Config.ClusterDomain,
	}, s.SANs...)
}
