package bench

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/k3join/k3join/test/lab"
)

const k3join, stock, kubeadm = "k3join", "k3s agent", "kubeadm join"

func haveStock() bool { return os.Getenv("K3S_BIN") != "" }

// agents returns the contenders that make a whole k3s node.
func agents() []string {
	if haveStock() {
		return []string{k3join, stock}
	}
	return []string{k3join}
}

// node is a host of one contender.
type node struct {
	*lab.Node
	cluster   *lab.Cluster
	contender string
	process   *lab.Process
	launches  *lab.Launches
}

var nodesMade atomic.Int32

// newName gives each node its own, so that no join profits from an earlier one.
func newName(kind string) string { return fmt.Sprint(kind, "-", nodesMade.Add(1)) }

func newNode(t *testing.T, c *lab.Cluster, contender string) *node {
	n := &node{cluster: c, contender: contender}
	name := newName(strings.Fields(contender)[0])
	if contender == kubeadm {
		n.Node = newKubeadmNode(t, c, name)
		return n
	}
	n.Node = c.NewNode(t, name)
	if contender == stock {
		// A release of k3s is also its own containerd, and so shares its memory. K3S_MULTICALL=containerd does that for a bare binary.
		for program := range strings.FieldsSeq(os.Getenv("K3S_MULTICALL")) {
			n.Run(t, "ln", "-sf", lab.K3s(t), "/usr/local/bin/"+program)
		}
		// Without CAP_SYS_RESOURCE the kubelet and kube-proxy each sleep for 200 ms over their OOM score. k3join spares
		// them that, but it would be no gain on an ordinary host, so the peers are spared it too.
		n.WriteFile(t, n.AgentDir+"/etc/kubelet.conf.d/50-bench.conf", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\noomScoreAdj: 0\n", 0o644)
		n.WriteFile(t, "/etc/rancher/k3s/config.yaml", "kube-proxy-arg: oom-score-adj=0", 0o644)
	}
	return n
}

// start starts the clock, and does not wait.
func (n *node) start(t *testing.T) {
	n.launches = n.WatchLaunches(t)
	if n.contender == kubeadm {
		n.process = n.Start(t, kubeadmJoin(t))
		return
	}
	n.launches.WatchReads(t, n.AgentDir+"/etc/kubelet.conf.d")
	n.process = n.StartAgent(t, lab.Agent{Stock: n.contender == stock})
}

func (n *node) join(t *testing.T) {
	n.start(t)
	n.WaitReady(t)
}

// since returns the seconds from the agent's exec to a mark.
func (n *node) since(t *testing.T, mark time.Time) float64 {
	t.Helper()
	if mark.IsZero() || n.launches.First().IsZero() {
		t.Fatal("the mark was not seen")
	}
	return mark.Sub(n.launches.First()).Seconds()
}

// kubeletLaunch returns the seconds until the kubelet's exec. Stock runs the kubelet in its own
// process, where the first thing that it does is to read its config.
func (n *node) kubeletLaunch(t *testing.T) float64 {
	t.Helper()
	if n.contender == stock {
		return n.since(t, n.launches.FirstRead())
	}
	return n.since(t, n.launches.Of("kubelet"))
}

// settle lets the server and the machine finish with what has just been done.
func settle() { time.Sleep(time.Second) }
