package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3join/k3join/internal/dial"
)

const maxReadyz = 64 << 10

// Readyz returns nil if the apiserver at address is ready, and else names the checks that fail.
func Readyz(ctx context.Context, client *http.Client, address string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return dial.PlainHTTP(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxReadyz)) // the status decides; the body only explains
	if response.StatusCode == http.StatusOK {
		return nil
	}
	var failing []string
	for line := range strings.Lines(string(body)) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			name, _, _ := strings.Cut(check, " ")
			failing = append(failing, name)
		}
	}
	if len(failing) > 0 {
		return fmt.Errorf("these /readyz checks fail: %.500q", strings.Join(failing, ", "))
	}
	status := metav1.Status{Message: strings.TrimSpace(string(body))}
	_ = json.Unmarshal(body, &status) // a supervisor in front answers with a Status
	return fmt.Errorf("/readyz answers %d: %.200q", response.StatusCode, status.Message)
}
