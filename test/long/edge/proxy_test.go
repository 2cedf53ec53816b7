package edge

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/k3join/k3join/test/lab"
)

func TestOnlyAProxyLeadsOut(t *testing.T) {
	cluster := lab.NewCluster(t, lab.Options{})
	gateway := cluster.NewHost(t, "gateway")
	for scheme, handshake := range map[string]func(net.Conn) string{"http": acceptConnect, "socks5": acceptSOCKS} {
		listener := gateway.Listen(t, gateway.IP()+":0")
		go serveProxy(t.Context(), listener, gateway, handshake)
		node := cluster.NewNode(t, scheme)
		node.Run(t, "ip", "route", "add", "prohibit", cluster.Servers[0].Host.IP())

		r := join(t, cluster, node, lab.Agent{Env: []string{
			"K3S_AGENT_HTTP_PROXY_ALLOWED=true", fmt.Sprintf("HTTPS_PROXY=%s://%s", scheme, listener.Addr()), "NO_PROXY=mine.example",
		}})
		r.awaitNewService()
		for _, pid := range r.pids("containerd", "kubelet", "kube-proxy") {
			environment := node.Run(t, "cat", fmt.Sprintf("/proc/%d/environ", pid))
			if !strings.Contains(environment, "NO_PROXY=mine.example,localhost,127.0.0.0/8,::1,.svc,.cluster.local,10.42.0.0/16,10.43.0.0/16") {
				t.Errorf("%s: a child has %q", scheme, environment)
			}
		}
	}
}

// serveProxy relays each connection to the address that its handshake names, from the gateway.
func serveProxy(ctx context.Context, listener net.Listener, gateway *lab.Host, handshake func(net.Conn) string) {
	for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
		go func() {
			defer client.Close()
			server, err := gateway.Dial(ctx, "tcp", handshake(client))
			if err != nil {
				return
			}
			go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
			_, _ = io.Copy(client, server)
		}()
	}
}

func acceptConnect(client net.Conn) string {
	request, err := http.ReadRequest(bufio.NewReader(client))
	if err != nil || request.Method != http.MethodConnect {
		return ""
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	return request.Host
}

// acceptSOCKS takes RFC 1928's plainest case: no authentication, and an IPv4 address.
func acceptSOCKS(client net.Conn) string {
	var greeting [3]byte
	var request [10]byte
	_, _ = io.ReadFull(client, greeting[:])
	_, _ = client.Write([]byte{5, 0})
	_, _ = io.ReadFull(client, request[:])
	_, _ = client.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(request[4:8])), binary.BigEndian.Uint16(request[8:])).String()
}
