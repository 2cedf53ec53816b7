package cri

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus/hooks/test"

	"github.com/k3join/k3join/pkg/fault"
)

func newForTest(t *testing.T, config Config) *Runtime {
	r, err := New(config)
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func TestOperatorsRuntime(t *testing.T) {
	log, logged := test.NewNullLogger()
	dir, socket, imageSocket := t.TempDir(), tempSocket(t), tempSocket(t)
	r := newForTest(t, Config{AgentDir: dir, Endpoint: socket, ImageEndpoint: "unix://" + imageSocket, NonrootDevices: true, Log: log})
	must(t, r.Run(t.Context()))
	crictl, err := os.ReadFile(filepath.Join(dir, "etc/crictl.yaml"))
	must(t, err)
	if want := "image-endpoint: unix://" + imageSocket + "\nruntime-endpoint: unix://" + socket + "\n"; string(crictl) != want {
		t.Errorf("crictl.yaml is %q, want %q", crictl, want)
	}
	if entries := logged.AllEntries(); len(entries) != 1 || !strings.HasPrefix(entries[0].Message, "--nonroot-devices applies only") {
		t.Errorf("logged %v, want one warning about the flag", entries)
	}

	(&fakeRuntime{noImages: true}).serve(t, socket)
	wantFault(t, r.Ready(t.Context()), fault.BadRuntime, imageSocket, "no such file")
	(&fakeRuntime{}).serve(t, imageSocket)
	must(t, r.Ready(t.Context()))
	want := Info{Endpoint: "unix://" + socket, ImageEndpoint: "unix://" + imageSocket, Name: "fake", Version: "1.2.3", CgroupDriver: "cgroupfs"}
	if r.Info() != want {
		t.Errorf("got %+v, want %+v", r.Info(), want)
	}
	must(t, r.WatchImages(t.Context()))
}

func TestNewRefuses(t *testing.T) {
	all := programs(t, "containerd", "containerd-shim-runc-v2", "runc")
	for _, test := range []struct {
		config Config
		cause  fault.Cause
		says   string
	}{
		{Config{Endpoint: "tcp://localhost:1"}, fault.BadInput, "--container-runtime-endpoint"},
		{Config{Endpoint: "/a.sock", ImageEndpoint: "b.sock"}, fault.BadInput, "--image-service-endpoint"},
		{Config{Docker: true, SearchPath: all}, fault.BadRuntime, "cri-dockerd is neither in --bin-dir nor on PATH"},
		{Config{}, fault.BadRuntime, "containerd is neither"},
		{Config{SearchPath: programs(t, "containerd", "runc")}, fault.BadRuntime, "containerd-shim-runc-v2 is neither"},
		{Config{SearchPath: all, Snapshotter: "stargz"}, fault.BadInput, `no snapshotter "stargz"`},
		{Config{SearchPath: all, DefaultRuntime: "kata"}, fault.BadInput, `runtime "kata" was not found`},
		{Config{SearchPath: all, RegistriesFile: all[0]}, fault.BadInput, "is a directory"},
	} {
		test.config.AgentDir = t.TempDir()
		_, err := New(test.config)
		wantFault(t, err, test.cause, test.says)
		if written, _ := os.ReadDir(test.config.AgentDir); len(written) > 0 {
			t.Errorf("New wrote %v", written)
		}
	}
}

func TestContainerdsEnvironment(t *testing.T) {
	t.Setenv("CONTAINERD_LOG_LEVEL", "trace")
	t.Setenv("CONTAINERD_NO_PROXY", "for-pulls")
	config := Config{AgentDir: t.TempDir(), SearchPath: programs(t, "containerd", "containerd-shim-runc-v2", "runc"), Env: []string{"NO_PROXY=general"}}
	process, err := newForTest(t, config).daemon.prepare(t.Context())
	must(t, err)
	if !slices.Contains(process.Args, "--log-level=trace") {
		t.Errorf("the arguments are %q", process.Args)
	}
	if general := slices.Index(process.Env, "NO_PROXY=general"); general < 0 || slices.Index(process.Env, "NO_PROXY=for-pulls") < general {
		t.Errorf("the environment is %q, want the prefixed variable to win", process.Env)
	}
}

func TestDockerThatIsDownIsNamed(t *testing.T) {
	docker := tempSocket(t)
	t.Setenv("DOCKER_HOST", "unix://"+docker)
	r := newForTest(t, Config{Docker: true, SearchPath: programs(t, "cri-dockerd"), CNIBinDirs: []string{"/a", "/b"}, SystemDefaultRegistry: "corp.example"})
	wantFault(t, r.Ready(t.Context()), fault.BadRuntime, "Docker: "+docker, "start dockerd")

	args := r.daemon.(*dockerd).args("/root")
	for _, want := range []string{"--docker-endpoint=unix://" + docker, "--cni-bin-dir=/a,/b", "--pod-infra-container-image=corp.example/" + DefaultPauseImage} {
		if !slices.Contains(args, want) {
			t.Errorf("%q lacks %s", args, want)
		}
	}
}

func TestDockerHostWinsOverTheEnvironment(t *testing.T) {
	named := tempSocket(t)
	t.Setenv("DOCKER_HOST", "unix://"+tempSocket(t))
	r := newForTest(t, Config{Docker: true, DockerHost: "unix://" + named, SearchPath: programs(t, "cri-dockerd")})
	wantFault(t, r.Ready(t.Context()), fault.BadRuntime, "Docker: "+named)
}
