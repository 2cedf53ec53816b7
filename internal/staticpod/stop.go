package staticpod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const (
	// callTimeout limits a call to the runtime, beyond any grace period.
	callTimeout = 30 * time.Second
	// graceKey is where the kubelet notes a pod's grace period on each of its containers.
	graceKey = "io.kubernetes.pod.terminationGracePeriod"
)

// FromKubelet reports whether a kubelet made the sandbox, and not another user of the runtime.
func FromKubelet(sandbox *runtimeapi.PodSandbox) bool {
	return sandbox.GetAnnotations()[sourceKey] != ""
}

// Stop stops the pods that match, with their grace periods: first those from
// the API, then the static ones, each before those that it follows. It needs no
// manifest, since a sandbox has its pod's annotations. A failure does not end it.
func Stop(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, matches func(*runtimeapi.PodSandbox) bool) error {
	pods, err := listPods(ctx, runtime)
	if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod runtimePod) bool { return !matches(pod.sandbox) })
	for len(pods) > 0 && ctx.Err() == nil {
		var wave []runtimePod
		wave, pods = nextToStop(pods)
		err = errors.Join(err, inParallel(wave, func(pod runtimePod) error { return pod.stop(ctx, runtime) }))
	}
	return errors.Join(err, ctx.Err())
}

// nextToStop splits off the pods that none of the others needs.
func nextToStop(pods []runtimePod) (wave, rest []runtimePod) {
	for _, pod := range pods {
		if slices.ContainsFunc(pods, pod.neededBy) {
			rest = append(rest, pod)
		} else {
			wave = append(wave, pod)
		}
	}
	if len(wave) == 0 { // pods from different versions of the manifests can follow each other
		return rest, nil
	}
	return wave, rest
}

// runtimePod is a pod as the runtime has it.
type runtimePod struct {
	sandbox    *runtimeapi.PodSandbox
	containers []*runtimeapi.Container
}

func listPods(ctx context.Context, runtime runtimeapi.RuntimeServiceClient) ([]runtimePod, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	sandboxes, err := runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing the runtime's pods: %w", err)
	}
	containers, err := runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return nil, fmt.Errorf("listing the runtime's containers: %w", err)
	}
	bySandbox := map[string][]*runtimeapi.Container{}
	for _, container := range containers.GetContainers() {
		bySandbox[container.GetPodSandboxId()] = append(bySandbox[container.GetPodSandboxId()], container)
	}
	var pods []runtimePod
	for _, sandbox := range sandboxes.GetItems() {
		pods = append(pods, runtimePod{sandbox, bySandbox[sandbox.GetId()]})
	}
	return pods, nil
}

func (p runtimePod) isStatic() bool { return p.sandbox.GetAnnotations()[sourceKey] != "api" }

// managedName returns the name in the operator's manifest, or "" for a pod that we did not publish.
func managedName(sandbox *runtimeapi.PodSandbox) string {
	if sandbox.GetAnnotations()[sourceKey] != "file" {
		return ""
	}
	name, _, _ := strings.Cut(sandbox.GetAnnotations()[instanceKey], "/")
	return name
}

func (p runtimePod) neededBy(other runtimePod) bool {
	return p.isStatic() && (!other.isStatic() || slices.Contains(namesIn(other.sandbox.GetAnnotations()[afterKey]), managedName(p.sandbox)))
}

func (p runtimePod) stop(ctx context.Context, runtime runtimeapi.RuntimeServiceClient) error {
	err := inParallel(p.containers, func(container *runtimeapi.Container) error { return stopContainer(ctx, runtime, container) })
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, sandboxErr := runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: p.sandbox.GetId()})
	if err = errors.Join(err, unlessGone(sandboxErr)); err != nil {
		return fmt.Errorf("stopping pod %s/%s: %w", p.sandbox.GetMetadata().GetNamespace(), p.sandbox.GetMetadata().GetName(), err)
	}
	return nil
}

func stopContainer(ctx context.Context, runtime runtimeapi.RuntimeServiceClient, container *runtimeapi.Container) error {
	if container.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED {
		return nil
	}
	grace, err := strconv.ParseInt(container.GetAnnotations()[graceKey], 10, 32)
	if err != nil {
		grace = corev1.DefaultTerminationGracePeriodSeconds
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(grace)*time.Second+callTimeout)
	defer cancel()
	_, err = runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.GetId(), Timeout: grace})
	return unlessGone(err)
}

func unlessGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func inParallel[T any](items []T, do func(T) error) error {
	failures := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { failures[i] = do(item) })
	}
	all.Wait()
	return errors.Join(failures...)
}
