package runtime_test

import (
	"archive/tar"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/k3join/k3join/test/lab"
)

// writeLargeArchive makes an image whose one layer is random bytes. It imports, but cannot run.
func (n *node) writeLargeArchive(t testing.TB, number byte, size int64) {
	file, err := os.Create(n.DiskPath(fmt.Sprintf("%s/images/large-%d.tar", n.AgentDir, number)))
	must(t, err)
	w, sum := tar.NewWriter(file), digest.Canonical.Digester()
	addFile(t, w, "layer.tar", size, io.TeeReader(rand.NewChaCha8([32]byte{number}), sum.Hash()))
	for name, text := range map[string]string{
		"config.json":   fmt.Sprintf(`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, sum.Digest()),
		"manifest.json": fmt.Sprintf(`[{"Config": "config.json", "RepoTags": ["large.invalid/image:%d"], "Layers": ["layer.tar"]}]`, number),
	} {
		addFile(t, w, name, int64(len(text)), strings.NewReader(text))
	}
	must(t, w.Close())
	must(t, file.Close())
}

func peakMiB(t testing.TB, agent *lab.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", agent.PID()))
	must(t, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	must(t, err)
	return kib / 1024
}

func TestMemoryDoesNotGrowWithAnArchive(t *testing.T) {
	const sizeMiB = 400
	n := newNode(t, "memory")
	n.writeLargeArchive(t, 1, sizeMiB<<20)
	agent := n.start(t)
	if peak := peakMiB(t, agent); n.image(t, "large.invalid/image:1") == nil || peak > sizeMiB/4 {
		t.Errorf("the image is missing, or the agent grew to %.0f MiB", peak)
	}
}

// launch starts and stops the agent, and returns the milliseconds from its start to the kubelet's.
func (n *node) launch(b *testing.B) (ms int, peak float64) {
	agent := n.StartAgent(b, lab.Agent{})
	defer agent.Stop(b)
	kubelet := n.awaitKubelet(b, agent)
	return (kubelet.Started - n.Processes(b, "k3join")[0].Started) * 10, peakMiB(b, agent)
}

// BenchmarkRestartWithArchives compares a node that has 1 GB in 20 archives with one that has none.
// The two take turns, so that both meet the same load.
func BenchmarkRestartWithArchives(b *testing.B) {
	empty, full := newNode(b, "empty"), newNode(b, "full")
	empty.Run(b, "rm", "-r", empty.AgentDir+"/images")
	for number := range byte(20) {
		full.writeLargeArchive(b, number, 50e6)
	}
	empty.launch(b)
	first, peak := full.launch(b)

	times := map[*node][]int{}
	for b.Loop() {
		for _, n := range []*node{empty, full} {
			ms, _ := n.launch(b)
			times[n] = append(times[n], ms)
		}
	}
	median := func(n *node) float64 { return float64(slices.Sorted(slices.Values(times[n]))[len(times[n])/2]) }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(empty), "ms-none")
	b.ReportMetric(median(full), "ms-1GB")
	b.ReportMetric(float64(first), "ms-first-join-1GB")
	b.ReportMetric(peak, "MiB-peak-in-import")
}
