// Package programs tells the versions of the node's programs, and whether they suit the cluster.
package programs

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/k3join/k3join/internal/child"
	"github.com/k3join/k3join/internal/dial"
	"github.com/k3join/k3join/pkg/fault"
)

const (
	// timeout allows for a large program's first start from an SD card.
	timeout   = 30 * time.Second
	maxOutput = 16 << 10
)

// Version runs the program with --version, and returns the first version that it prints, such as v1.34.3.
func Version(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var output head
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = child.Environ(), &output, &output, time.Second
	err := cmd.Run()
	match := regexp.MustCompile(`(?:^|\s)v?(\d+\.\d+\.\d+[\w.+~-]*)`).FindSubmatch(output)
	switch {
	case err == nil && match != nil:
		return "v" + string(match[1]), nil
	case err == nil:
		err = fmt.Errorf("no version in %.200q", output)
	case len(output) > 0:
		err = fmt.Errorf("%w, after %.200q", err, output)
	}
	return "", fault.New(fault.BadRuntime, filepath.Base(path), fmt.Errorf("%s --version: %w", path, err),
		"install one that is built for this machine, or remove it and run `k3join stage`")
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxOutput-len(*h))]...)
	return len(p), nil
}

// APIServerVersion asks the apiserver at address, a host and port, for its version, such as v1.34.3+k3s1.
func APIServerVersion(ctx context.Context, client *http.Client, address string) (string, error) {
	found, err := askAPIServer(ctx, client, address)
	err = dial.PlainHTTP(err)
	if err != nil && fault.CauseOf(err) == fault.Unknown {
		err = fault.New(fault.NoAnswer, "apiserver", fmt.Errorf("%s does not give its version: %w", address, err), "if this lasts, check the server's log")
	}
	return found, err
}

func askAPIServer(ctx context.Context, client *http.Client, address string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/version", nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("it answers %d", response.StatusCode)
	}
	var info struct{ GitVersion string }
	err = json.NewDecoder(io.LimitReader(response.Body, maxOutput)).Decode(&info)
	return info.GitVersion, err
}
