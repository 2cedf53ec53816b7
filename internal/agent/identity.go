package agent

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"

	"github.com/k3join/k3join/internal/config"
	"github.com/k3join/k3join/internal/host"
	"github.com/k3join/k3join/internal/node"
	"github.com/k3join/k3join/internal/statefile"
	"github.com/k3join/k3join/pkg/fault"
	"github.com/k3join/k3join/pkg/join"
)

// NewClient returns the join client for these settings. It changes nothing.
func NewClient(cfg *config.Config, nodeName string, log logrus.FieldLogger) (*join.Client, error) {
	return join.New(join.Options{
		Product: cfg.Product, Server: cfg.Server, Proxy: cfg.Proxy, Token: cfg.Token,
		CAHash: cfg.CAHash, CAFile: cfg.CAFile, TrustOnFirstUse: cfg.TrustOnFirstUse,
		AgentDir: cfg.AgentDir(), NodeName: nodeName, NodePasswordFile: cfg.NodePasswordFile, Log: log,
	})
}

// NodeName makes the node's ID if one is asked for and there is none yet.
func NodeName(cfg *config.Config) (string, error) {
	name := cfg.NodeName
	if name == "" {
		hostname, _ := os.Hostname() // an empty one is refused below
		var err error
		if name, err = config.ParseNodeName(strings.TrimSpace(hostname)); err != nil {
			return "", fault.New(fault.BadInput, "node name", fmt.Errorf("the host name %w", err), "set --node-name")
		}
	}
	if !cfg.WithNodeID {
		return name, nil
	}
	id, err := host.NodeID(filepath.Join(filepath.Dir(cfg.NodePasswordFile), "id"), filepath.Join(cfg.AgentDir(), "id"))
	if err != nil {
		return "", fault.New(fault.UnfitHost, "node ID", err, "")
	}
	return name + "-" + id, nil
}

// hostname is what the Node gives as its Hostname address.
func (a *Agent) hostname() string {
	if hostname, _ := os.Hostname(); hostname != "" && !strings.Contains(hostname, "localhost") {
		return hostname
	}
	return a.name
}

// facts is what the agent remembers of the machine from one start to the next.
type facts struct {
	IPs        []netip.Addr `json:"ips"`
	HardwareID string       `json:"hardwareID"`
	// ClaimedUID is the Node for which the server is known to hold this node's password.
	ClaimedUID types.UID `json:"claimedUID"`
}

const factsVersion = 1

func (a *Agent) factsFile() string { return filepath.Join(a.cfg.AgentDir(), "k3join", "host.json") }

// loadFacts also explains the set-ups in which a node loses or shares its identity.
func (a *Agent) loadFacts() {
	a.facts, _ = statefile.Read[facts](a.factsFile(), factsVersion) // all of it can be found again
	if a.state.Config != nil {
		// An address that the cluster does not need is not worth assuming.
		a.ips = slices.DeleteFunc(slices.Clone(a.facts.IPs), func(ip netip.Addr) bool { return !hasFamily(a.state.Config.ClusterCIDRs, ip) })
	}
	hardware := host.HardwareID()
	if a.facts.HardwareID != "" && hardware != "" && a.facts.HardwareID != hardware {
		a.log.Warnf("node name: this disk joined as %q in another machine, which is fine if it was moved; if it was cloned, both now act as one Node: %s", a.name, node.CloneFix)
	}
	a.facts.HardwareID = hardware
	if host.IsDefaultName(a.name) {
		a.log.Warnf("node name: %q is an image's default, and only one machine can hold a name; set a host name, --node-name or --with-node-id", a.name)
	}
	if host.InMemory(a.cfg.NodePasswordFile) {
		a.log.Warnf("node password: %s is in memory, so after a reboot the server will refuse this node its name; put it on disk with --node-password-file", a.cfg.NodePasswordFile)
	}
	if _, err := os.Stat(a.cfg.NodePasswordFile); err != nil {
		a.facts.ClaimedUID = "" // better to hear of a lost password now than at a renewal
	}
}

func (a *Agent) saveFacts() {
	a.facts.IPs = a.ips
	if err := a.ensure("facts", fmt.Sprint(a.facts), func() error { return statefile.Write(a.factsFile(), factsVersion, a.facts) }); err != nil {
		a.log.Warn(err) // a full disk must not stop the node
	}
}

// findAddresses keeps an address that the cluster needs until another takes its place, so that a link that is down changes nothing.
func (a *Agent) findAddresses(ctx context.Context) {
	found, err := addresses(ctx, a.cfg, a.ips)
	_ = a.ensure("address failure", fmt.Sprint(err), func() error {
		if err != nil {
			a.log.Warn(err)
		}
		return nil
	})
	linkDown := len(found) == 0
	for _, old := range a.ips {
		needed := linkDown || hasFamily(a.cluster().ClusterCIDRs, old)
		if needed && len(a.cfg.NodeIPs) == 0 && !slices.ContainsFunc(found, func(ip netip.Addr) bool { return ip.Is4() == old.Is4() }) {
			found = append(found, old)
		}
	}
	if cluster := a.state.Config; len(found) == 2 && cluster != nil && !hasFamily(cluster.ClusterCIDRs[:1], found[0]) {
		slices.Reverse(found)
	}
	if len(a.ips) > 0 && !slices.Equal(found, a.ips) {
		a.log.Infof("the node's addresses are now %v, not %v", found, a.ips)
	}
	a.ips = found
}

// addresses returns the node's addresses, or none if it has no link yet.
func addresses(ctx context.Context, cfg *config.Config, current []netip.Addr) ([]netip.Addr, error) {
	switch {
	case len(cfg.NodeIPs) > 0:
		return slices.Clone(cfg.NodeIPs), nil
	case cfg.FlannelIface != "":
		return host.InterfaceAddresses(cfg.FlannelIface)
	}
	if found := host.DefaultAddresses(current); len(found) > 0 {
		return found, nil
	}
	// An air-gapped network may have no default route. A name server that is out of reach must not hold up a boot.
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	return host.AddressTowards(ctx, cfg.Server.Host), nil
}

func hasFamily(cidrs []netip.Prefix, ip netip.Addr) bool {
	return slices.ContainsFunc(cidrs, func(cidr netip.Prefix) bool { return cidr.Addr().Is4() == ip.Is4() })
}
