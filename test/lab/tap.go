package lab

import (
	"fmt"
	"net/netip"
	"os"
)

// Tap is a port of the lab's bridge, for a virtual machine.
type Tap struct {
	*os.File
	// Address is free for the machine, and Gateway is for its default route.
	Address netip.Prefix
	Gateway netip.Addr
}

// NewTap returns a port that lasts until the test ends.
func (l *Lab) NewTap(t T) Tap {
	t.Helper()
	octet := l.nextOctet()
	name := fmt.Sprint("tap", octet)
	file := l.openTap(t, name)
	t.Cleanup(func() { _ = file.Close() })
	check(t, l.onWire("ip -batch -", "link set %s up master lan", name))
	return Tap{file, addressesOf(octet)[0], addressesOf(gatewayOctet)[0].Addr()}
}
