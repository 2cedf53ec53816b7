package cri

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/k3join/k3join/pkg/fault"
)

// fakeRuntime is healthy unless a field says otherwise.
type fakeRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer

	notReady, noImages, noCRI bool
	config                    *runtimeapi.RuntimeConfigResponse // nil for a runtime without that call
	verboseConfig             string
	sandboxes                 []string // the one called "stuck" does not stop, and "ended" is not ready

	mu    sync.Mutex
	calls []string
}

func (f *fakeRuntime) serve(t *testing.T, path string) string {
	listener, err := net.Listen("unix", path)
	must(t, err)
	server := grpc.NewServer()
	if !f.noCRI {
		runtimeapi.RegisterRuntimeServiceServer(server, f)
	}
	if !f.noCRI && !f.noImages {
		runtimeapi.RegisterImageServiceServer(server, f)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return path
}

func (f *fakeRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "fake", RuntimeVersion: "1.2.3"}, nil
}

func (f *fakeRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{
		Info: map[string]string{"config": f.verboseConfig},
		Status: &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{
			{Type: runtimeapi.NetworkReady, Status: false},
			{Type: runtimeapi.RuntimeReady, Status: !f.notReady, Reason: "Down", Message: "no daemon"},
		}},
	}, nil
}

func (f *fakeRuntime) RuntimeConfig(context.Context, *runtimeapi.RuntimeConfigRequest) (*runtimeapi.RuntimeConfigResponse, error) {
	if f.config == nil {
		return nil, status.Error(codes.Unimplemented, "unknown method")
	}
	return f.config, nil
}

func (f *fakeRuntime) ImageStatus(context.Context, *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	return &runtimeapi.ImageStatusResponse{}, nil
}

func (f *fakeRuntime) ListPodSandbox(context.Context, *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	list := &runtimeapi.ListPodSandboxResponse{}
	for _, name := range f.sandboxes {
		sandbox := &runtimeapi.PodSandbox{Id: name, Metadata: &runtimeapi.PodSandboxMetadata{Namespace: "default", Name: name}}
		if name == "ended" {
			sandbox.State = runtimeapi.PodSandboxState_SANDBOX_NOTREADY
		}
		list.Items = append(list.Items, sandbox)
	}
	return list, nil
}

func (f *fakeRuntime) StopPodSandbox(_ context.Context, r *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	if r.GetPodSandboxId() == "stuck" {
		return nil, status.Error(codes.Unknown, "device busy")
	}
	f.note(r.GetPodSandboxId() + " 1 stopped")
	return &runtimeapi.StopPodSandboxResponse{}, nil
}

func (f *fakeRuntime) RemovePodSandbox(_ context.Context, r *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	f.note(r.GetPodSandboxId() + " 2 removed")
	return &runtimeapi.RemovePodSandboxResponse{}, nil
}

func (f *fakeRuntime) note(call string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call)
}

func (f *fakeRuntime) sortedCalls() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(slices.Values(f.calls))
}

// tempSocket has a shorter path than t.TempDir gives, since that of a socket is limited.
func tempSocket(t *testing.T) string {
	dir, err := os.MkdirTemp("", "cri")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "cri.sock")
}

// programs returns a search path with scripts of those names.
func programs(t *testing.T, names ...string) []string {
	dir := t.TempDir()
	for _, name := range names {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho containerd containerd.io v2.2.3\n"), 0o755))
	}
	return []string{dir}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantFault(t *testing.T, err error, cause fault.Cause, parts ...string) {
	t.Helper()
	if err == nil || fault.CauseOf(err) != cause {
		t.Fatalf("got %v, want a fault of cause %d", err, cause)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}
