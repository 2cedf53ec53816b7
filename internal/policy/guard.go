package policy

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/google/nftables/binaryutil"
	"github.com/mdlayher/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/k3join/k3join/pkg/fault"
)

// watchCommits calls check at once and after each nftables transaction on the
// host, until ctx ends. A firewall that reloads flushes every table, ours too.
func watchCommits(ctx context.Context, check func()) error {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// The kernel drops the news of single rules, which kube-proxy makes by the thousand. BPF loads are big-endian.
	commit := binaryutil.BigEndian.Uint16(binaryutil.NativeEndian.PutUint16(unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWGEN))
	onlyCommits, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: 4, Size: 2}, // the message's type
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(commit), SkipFalse: 1},
		bpf.RetConstant{Val: 1 << 16},
		bpf.RetConstant{Val: 0},
	})
	if err == nil {
		err = conn.SetBPF(onlyCommits)
	}
	for err == nil || errors.Is(err, unix.ENOBUFS) {
		check()
		_, err = conn.Receive()
	}
	return fmt.Errorf("following changes to nftables: %w", err)
}

// FilterBridges makes packets between two pods of a bridge pass the rules.
// That includes IPv6 in any cluster, since pods have link-local addresses.
func FilterBridges() error {
	err := switchOn("/proc/sys/net/bridge/bridge-nf-call-ip6tables")
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = switchOn("/proc/sys/net/bridge/bridge-nf-call-iptables")
	}
	if err != nil {
		return fault.New(fault.UnfitHost, "NetworkPolicy", fmt.Errorf("traffic between pods on this node cannot be filtered, so it takes no pods: %w", err),
			"load the br_netfilter module, or start the servers with --disable-network-policy")
	}
	return nil
}

func switchOn(sysctl string) error {
	if value, err := os.ReadFile(sysctl); err != nil || strings.TrimSpace(string(value)) == "1" {
		return err
	}
	return os.WriteFile(sysctl, []byte("1"), 0o600)
}
