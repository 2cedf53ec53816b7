package lab

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
)

// Image is the busybox that every node has. It includes sh, httpd, wget, nc and tar.
const Image = "docker.io/library/busybox:lab"

const busybox = "/bin/busybox"

// idle is a command that waits, and ends at once on SIGTERM even as PID 1.
var idle = []string{"/bin/sh", "-c", "trap exit TERM; while :; do sleep 86400 & wait; done"}

// ImageArchive returns what `docker save` would for an image of the machine's static busybox,
// with these names. Its command idles, so it serves as a pause image too.
func ImageArchive(t T, names ...string) []byte {
	t.Helper()
	program, err := os.ReadFile(busybox)
	check(t, err)
	applets, err := command(busybox, "--list").Output()
	check(t, err)
	entries := []tarEntry{
		{Header: tar.Header{Name: "bin/", Typeflag: tar.TypeDir, Mode: 0o755}},
		{Header: tar.Header{Name: "tmp/", Typeflag: tar.TypeDir, Mode: 0o1777}},
		tarFile("bin/busybox", program),
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, tarEntry{Header: tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}})
		}
	}
	layer := makeTar(t, entries...)

	cmd, err := json.Marshal(idle)
	check(t, err)
	tags, err := json.Marshal(names)
	check(t, err)
	// The label makes archives with different names hold different images.
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": %s, "Labels": {"name": %q}},
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, cmd, names[0], sha256.Sum256(layer))
	manifest := fmt.Appendf(nil, `[{"Config": "config.json", "RepoTags": %s, "Layers": ["layer.tar"]}]`, tags)
	return makeTar(t, tarFile("layer.tar", layer), tarFile("config.json", config), tarFile("manifest.json", manifest))
}

type tarEntry struct {
	tar.Header
	content []byte
}

func tarFile(name string, content []byte) tarEntry {
	return tarEntry{tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}, content}
}

func makeTar(t T, entries ...tarEntry) []byte {
	t.Helper()
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, entry := range entries {
		check(t, writer.WriteHeader(&entry.Header))
		_, err := writer.Write(entry.content)
		check(t, err)
	}
	check(t, writer.Close())
	return out.Bytes()
}
