package install

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/k3join/k3join/test/lab"
	"github.com/k3join/k3join/test/long/install/mirror"
)

func TestTheDocumentedTokenMadeAheadJoins(t *testing.T) {
	k3s := lab.K3s(t)
	network := lab.New(t)
	server, node := network.NewHost(t, "server"), network.NewHost(t, "node")
	node.WriteFile(t, "/etc/ssl/openssl.cnf", string(mirror.Read(t, "/etc/ssl/openssl.cnf")), 0o644)
	node.Run(t, "ln", "-s", lab.K3join(t), "/usr/local/bin")
	token := node.Run(t, "sh", "-ec", "cd /root\n"+mirror.Documented(t, "umask 077"))
	enroll := node.Start(t, lab.Cmd{Args: []string{"k3join", "enroll"}, Env: []string{"K3S_URL=https://" + server.IP() + ":6443", "K3S_TOKEN=" + token}})

	for _, name := range []string{"server-ca.crt", "server-ca.key"} {
		server.WriteFile(t, "/var/lib/rancher/k3s/server/tls/"+name, node.ReadFile(t, "/root/"+name), 0o600)
	}
	server.WriteFile(t, "/root/agent-password", node.ReadFile(t, "/root/agent-password"), 0o600)
	server.Run(t, "ln", "-s", lab.Tool(t, "host-local"), filepath.Join(filepath.Dir(k3s), "flannel"), "/usr/local/bin")
	server.Start(t, lab.Cmd{Args: append([]string{k3s}, strings.Fields(
		"server --agent-token-file /root/agent-password --disable-agent --disable-helm-controller --disable=coredns,servicelb,traefik,local-storage,metrics-server")...)})
	if code := enroll.Wait(t); code != 0 {
		t.Errorf("exit %d:\n%s", code, enroll.Log())
	}
}
