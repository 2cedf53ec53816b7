package edge

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"github.com/k3join/k3join/test/lab"
)

var (
	soakFor  = flag.Duration("soak", 0, "run TestSoak for this long")
	soakSeed = flag.Uint64("seed", 1, "the seed of TestSoak's faults")
)

// TestSoak strikes three nodes with random faults, two at a time, and after each pair waits for the cluster to converge.
func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("run it with `make soak`")
	}
	options := lab.Options{Servers: 2, CertLifetime: 4 * time.Minute}
	cluster := lab.NewCluster(t, options)
	var rigs []*rig
	unmoved := map[*rig]func(){}
	for i := range 3 {
		r := join(t, cluster, cluster.NewNode(t, fmt.Sprint("edge", i)), lab.Agent{})
		rigs, unmoved[r] = append(rigs, r), r.undisturbed("httpd")
	}

	random := rand.New(rand.NewPCG(*soakSeed, 0))
	faults := soakFaults(t, cluster, random)
	for round, end := 1, time.Now().Add(*soakFor); time.Now().Before(end); round++ {
		var mends []func()
		struck := random.Perm(len(rigs))[:2]
		for i, pick := range random.Perm(len(faults))[:2] {
			r, fault := rigs[struck[i]], faults[pick]
			t.Logf("round %d: %s, %s", round, r.node.Name, fault.name)
			if fault.name == "power cut" {
				unmoved[r] = nil
			}
			mends = append(mends, fault.strike(r))
		}
		time.Sleep(time.Duration(random.Int64N(int64(20 * time.Second))))
		for _, mend := range mends {
			mend()
		}

		for _, r := range rigs {
			r.node.WaitReady(t)
			r.awaitExec()
			if unmoved[r] == nil {
				unmoved[r] = r.undisturbed("httpd")
			}
			unmoved[r]()
		}
		for i, r := range rigs {
			r.await("traffic to the next node's pod", func() error {
				next := cluster.WaitPod(t, rigs[(i+1)%len(rigs)].pod)
				_, err := cluster.TryExec(r.pod, "timeout", "2", "wget", "-qO-", "http://"+next.Status.PodIP+"/hostname")
				return err
			})
		}
	}
}

type soakFault struct {
	name   string
	strike func(*rig) (mend func())
}

func soakFaults(t *testing.T, cluster *lab.Cluster, random *rand.Rand) []soakFault {
	nothing := func() {}
	return []soakFault{
		{"power cut", func(r *rig) func() {
			r.node.PowerCut(t)
			return func() { r.node.Boot(t); r.start() }
		}},
		{"agent killed", func(r *rig) func() {
			r.agent.Signal(t, syscall.SIGKILL)
			r.agent.Wait(t)
			return r.start
		}},
		{"child killed", func(r *rig) func() {
			children := r.node.Processes(t, "kubelet", "kube-proxy", "containerd")
			r.node.Kill(t, children[random.IntN(6)%len(children)], syscall.SIGKILL)
			return nothing
		}},
		{"packets dropped", func(r *rig) func() {
			r.node.DropPackets(t)
			return func() { r.node.PassPackets(t) }
		}},
		{"link down", func(r *rig) func() {
			r.node.LinkDown(t)
			return func() { r.node.LinkUp(t) }
		}},
		{"new address", func(r *rig) func() {
			r.node.ChangeAddress(t)
			return nothing
		}},
		{"sockets lost", func(r *rig) func() {
			r.node.Run(t, "ss", "-K", "dport", "=", "6443")
			return nothing
		}},
		{"key damaged", func(r *rig) func() {
			r.agent.Stop(t)
			r.node.WriteFile(t, r.node.AgentDir+"/client-kubelet.key", "", 0o600)
			return r.start
		}},
		{"server killed", func(*rig) func() {
			server := cluster.Servers[random.IntN(len(cluster.Servers))]
			server.Kill(t)
			return func() { server.Start(t) }
		}},
	}
}
