package cri

import (
	"net"
	"net/http"
	"os"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/k3join/k3join/pkg/fault"
)

func dialForTest(t *testing.T, path string) *Client {
	client, err := Dial(path)
	must(t, err)
	t.Cleanup(func() { must(t, client.Close()) })
	return client
}

func TestValidateNamesPathAndCause(t *testing.T) {
	fake := func(f *fakeRuntime) func(*testing.T, string) {
		return func(t *testing.T, path string) { f.serve(t, path) }
	}
	for cause, arrange := range map[string]func(t *testing.T, path string){
		"no such file": func(*testing.T, string) {},
		"not a socket": func(t *testing.T, path string) { must(t, os.WriteFile(path, nil, 0o600)) },
		"connection refused": func(t *testing.T, path string) {
			listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
			must(t, err)
			listener.SetUnlinkOnClose(false)
			must(t, listener.Close())
		},
		"Docker's own needs --docker": func(t *testing.T, path string) {
			listener, err := net.Listen("unix", path)
			must(t, err)
			server := &http.Server{Handler: http.NotFoundHandler()}
			go func() { _ = server.Serve(listener) }()
			t.Cleanup(func() { must(t, server.Close()) })
		},
		"does not serve CRI v1":              fake(&fakeRuntime{noCRI: true}),
		"not RuntimeReady (Down: no daemon)": fake(&fakeRuntime{notReady: true}),
		"runtime.v1.ImageService":            fake(&fakeRuntime{noImages: true}),
	} {
		t.Run(cause, func(t *testing.T) {
			path := tempSocket(t)
			arrange(t, path)
			_, err := dialForTest(t, path).Validate(t.Context())
			wantFault(t, err, fault.BadRuntime, path, cause)
		})
	}
}

func TestCgroupDriver(t *testing.T) {
	says := func(driver runtimeapi.CgroupDriver) *runtimeapi.RuntimeConfigResponse {
		return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: driver}}
	}
	const containerd16 = `{"containerd": {"defaultRuntimeName": "crun", "runtimes": {
		"runc": {"options": {"SystemdCgroup": false}}, "crun": {"options": {"SystemdCgroup": true}}}}}`
	for name, test := range map[string]struct {
		runtime *fakeRuntime
		want    string
	}{
		"says systemd":      {&fakeRuntime{config: says(runtimeapi.CgroupDriver_SYSTEMD)}, "systemd"},
		"says cgroupfs":     {&fakeRuntime{config: says(runtimeapi.CgroupDriver_CGROUPFS)}, "cgroupfs"},
		"empty answer":      {&fakeRuntime{config: &runtimeapi.RuntimeConfigResponse{}}, "cgroupfs"},
		"no such call":      {&fakeRuntime{}, "cgroupfs"},
		"in verbose status": {&fakeRuntime{verboseConfig: containerd16}, "systemd"},
	} {
		info, err := dialForTest(t, test.runtime.serve(t, tempSocket(t))).Validate(t.Context())
		if err != nil || info.CgroupDriver != test.want {
			t.Errorf("%s: got %q, %v, want %s", name, info.CgroupDriver, err, test.want)
		}
	}
}
