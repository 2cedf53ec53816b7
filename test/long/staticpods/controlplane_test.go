package staticpods

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/k3join/k3join/test/lab"
)

const etcdDir = "/var/lib/etcd"

// etcdOnly is of RKE2, whose apiservers have a port of their own. Those of k3s are always behind a supervisor.
var etcdOnly = lab.Options{RKE2: true, EtcdOnly: true}

// controlPlane moves the balancers, one of which would have the apiserver's port.
var controlPlane = lab.Agent{Args: append([]string{"--lb-server-port=7444"}, withPods.Args...)}

// withProgram gives a pod one of the lab's programs, and the host's libraries for it.
func withProgram(t *testing.T, pod *corev1.Pod, name string) *corev1.Pod {
	mount(pod, lab.Tool(t, name), "/bin/"+name, corev1.HostPathFile)
	mount(pod, "/usr/lib", "/lib", corev1.HostPathDirectory)
	mount(pod, "/usr/lib64", "/lib64", corev1.HostPathDirectoryOrCreate)
	return pod
}

// etcdPod is slow to start, so that an apiserver which does not wait for it would show.
func etcdPod(t *testing.T, node *lab.Node, members ...*lab.Node) *corev1.Pod {
	var peers []string
	for _, member := range members {
		peers = append(peers, fmt.Sprintf("%s=http://%s:2380", member.Name, member.IP()))
	}
	pod := staticPod("etcd", "", fmt.Sprintf(`if nc -z 127.0.0.1 6443; then %s; else %s; fi; sleep 3
exec etcd --name=%s --data-dir=%s --unsafe-no-fsync --log-level=warn --initial-cluster=%s \
  --listen-client-urls=http://0.0.0.0:2379 --advertise-client-urls=http://%[6]s:2379 \
  --listen-peer-urls=http://%[6]s:2380 --initial-advertise-peer-urls=http://%[6]s:2380`,
		say("etcd-met-an-old-apiserver"), say("etcd"), node.Name, etcdDir, strings.Join(peers, ","), node.IP()), etcdDir)
	pod.Annotations["k3join.io/state-dir"] = etcdDir
	probeHTTP(pod, 2379, "/readyz")
	return withProgram(t, pod, "etcd")
}

func apiServerPod(t *testing.T, c *lab.Cluster, node *lab.Node, after string, members ...*lab.Node) *corev1.Pod {
	var urls []string
	for _, member := range members {
		urls = append(urls, "http://"+member.IP()+":2379")
	}
	pod := staticPod("kube-apiserver", after, fmt.Sprintf("if wget -qO- %s/readyz; then %s; else %s; fi\nGOGC=300 exec kube-apiserver --etcd-servers=%s %s",
		urls[0], say("apiserver"), say("apiserver-too-early"), strings.Join(urls, ","), strings.Join(c.APIServerArgs(t, node.Host), " ")), lab.PKIDir)
	return withProgram(t, pod, "kube-apiserver")
}

func TestSplitRolesFormAClusterInAnyOrder(t *testing.T) {
	c := lab.NewCluster(t, etcdOnly)
	var nodes []*lab.Node
	for _, name := range []string{"etcd1", "etcd2", "etcd3", "api1", "api2", "plain"} {
		node := c.NewNode(t, name)
		node.InstallClusterCNI(t)
		nodes = append(nodes, node)
	}
	members, apiservers := nodes[:3], nodes[3:5]
	for _, node := range members {
		write(t, node, etcdPod(t, node, members...))
	}
	for _, node := range apiservers {
		write(t, node, apiServerPod(t, c, node, "", members...))
	}

	began, agents := time.Now(), map[*lab.Node]*lab.Process{}
	for _, i := range rand.Perm(len(nodes)) {
		t.Logf("starting %s", nodes[i].Name)
		agent := controlPlane
		if nodes[i].Name == "plain" {
			agent = lab.Agent{}
		}
		agents[nodes[i]] = nodes[i].StartAgent(t, agent)
		agents[nodes[i]].WaitLog(t, "launching the kubelet")
	}
	for _, node := range members {
		agents[node].WaitLog(t, "ETCDReady after")
		lab.Eventually(t, node.Name+" to know that all members have started", func() error {
			list, err := node.Try("curl", "-fsS", "--data", "{}", "http://127.0.0.1:2379/v3/cluster/member/list")
			if err == nil && strings.Count(list, "clientURLs") != len(members) {
				return errors.New(list)
			}
			return err
		})
	}
	for _, node := range apiservers {
		c.AdoptAPIServer(t, node.Host)
	}
	for _, node := range nodes {
		node.WaitReady(t)
	}
	t.Logf("all six Nodes were Ready after %s", time.Since(began).Round(time.Second))
}

func TestAPIServerWaitsForItsEtcd(t *testing.T) {
	c := lab.NewCluster(t, etcdOnly)
	node := c.NewNode(t, "both")
	node.InstallClusterCNI(t)
	write(t, node, etcdPod(t, node, node), apiServerPod(t, c, node, "etcd", node))
	agent := node.StartAgent(t, controlPlane)
	expect(t, node, "etcd", "apiserver")
	c.AdoptAPIServer(t, node.Host)
	node.WaitReady(t)

	t.Log("a plain restart")
	before := containerIDs(t, node)
	agent.Stop(t)
	agent = node.StartAgent(t, controlPlane)
	for _, gate := range []string{"ETCDReady", "StaticPodReady/kube-apiserver", "APIServerReady"} {
		agent.WaitLog(t, gate+" after")
	}
	node.RunPod(t, "witness") // so the kubelet has been through its pods
	if now := containerIDs(t, node); len(before) != 4 || slices.ContainsFunc(before, func(id string) bool { return !slices.Contains(now, id) }) {
		t.Errorf("the containers went from %v to %v", before, now)
	}
	expect(t, node)

	t.Log("a cluster reset while the old pods run")
	agent.Stop(t)
	node.Run(t, "rm", "-r", etcdDir)
	agent = node.StartAgent(t, controlPlane)
	expect(t, node, "etcd", "apiserver")
	agent.WaitLog(t, "so it was reset")

	t.Log("a cluster reset after a stop")
	node.Run(t, "k3join", "reset", "--stop-only", "--yes")
	if left := node.Processes(t, "etcd", "kube-apiserver", "kubelet"); len(left) > 0 {
		t.Errorf("still running: %v", left)
	}
	node.Run(t, "sh", "-ec", "ls "+etcdDir+"/member; rm -r "+etcdDir)
	node.StartAgent(t, controlPlane)
	expect(t, node, "etcd", "apiserver")
}
