// Package kubelet renders the arguments and files of the kubelet and kube-proxy,
// with the settings that `k3s agent` gives them. It starts nothing.
package kubelet

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"

	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/host"
	"github.com/k3join/k3join/pkg/join"
)

// DefaultRootDir is where the kubelet keeps its state, unless --root-dir names another place.
const DefaultRootDir = "/var/lib/kubelet"

// Settings is all that the two programs depend on.
type Settings struct {
	Config  *config.Config
	Cluster join.ServerConfig
	Cgroups host.Cgroups
	// OOMScore replaces the two programs' own, unless it is nil. Each sleeps for 200 ms over one that it may not set.
	OOMScore *int

	NodeName string
	NodeIPs  []netip.Addr // empty on a boot with no address yet
	// ResolvConf is the resolver file for pods.
	ResolvConf string

	RuntimeEndpoint, ImageEndpoint, CgroupDriver string

	Kubeconfig, ProxyKubeconfig       string
	ServingCert, ServingKey, ClientCA string
}

// ManifestDir returns the directory from which the kubelet runs static pods.
func ManifestDir(agentDir string) string { return filepath.Join(agentDir, "pod-manifests") }

func dropInDir(agentDir string) string { return filepath.Join(agentDir, "etc", "kubelet.conf.d") }

func (s Settings) primaryIsIPv6() bool { return len(s.NodeIPs) > 0 && s.NodeIPs[0].Is6() }

func (s Settings) loopback() string {
	if s.primaryIsIPv6() {
		return "::1"
	}
	return "127.0.0.1"
}

func (s Settings) bindAddress() string {
	switch {
	case s.Config.BindAddress.IsValid():
		return s.Config.BindAddress.String()
	case s.primaryIsIPv6():
		return "::"
	}
	return "0.0.0.0"
}

// Fingerprint changes exactly when the kubelet's arguments or its own config file would.
func (s Settings) Fingerprint() string {
	text, _ := json.Marshal(s.configuration()) // it holds nothing that can fail
	return fmt.Sprint(s.Args(), string(text))
}
