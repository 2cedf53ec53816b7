package podnet

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"

	"github.com/k3join/k3join/internal/flannel"
	"github.com/k3join/k3join/internal/policy"
)

// HandBack removes what a stock agent would never clear. Pods keep their network.
func HandBack(agentDir string) error {
	return errors.Join(withdraw(agentDir, cniFile), policy.Remove(stateDir(agentDir)))
}

// Remove takes the whole pod network apart. Call it when no pod is left; it can be called again.
func Remove(agentDir string) error {
	if err := HandBack(agentDir); err != nil {
		return err
	}
	// Without a saved subnet, the links and rules on this host are those of another network.
	if _, err := os.Stat(subnetPath(agentDir)); err == nil {
		subnet, _ := loadSubnet(agentDir) // a damaged file only leaves host-gw's routes behind
		searchPath := append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin", "/sbin")
		err := errors.Join(
			flannel.Remove(context.Background(), subnet.ClusterCIDRs, searchPath),
			removeBridge(),
			removeAll(recordsDir, filepath.Dir(subnetEnvPath)),
		)
		if err != nil {
			return err
		}
	}
	return removeAll(stateDir(agentDir))
}

func removeBridge() error {
	bridge, err := netlink.LinkByName(bridgeName)
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); gone {
		return nil
	}
	if err != nil {
		return err
	}
	return netlink.LinkDel(bridge)
}
