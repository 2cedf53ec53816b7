package main

import (
	"strings"
	"testing"

	"github.com/k3join/k3join/pkg/fault"
)

func TestCompletion(t *testing.T) {
	if _, err := run(t, "completion", "bsh"); fault.CauseOf(err) != fault.BadInput {
		t.Errorf("for an unknown shell, got %v", err)
	}
	if out, err := run(t, "__complete", "stage", "--mirr"); err != nil || !strings.Contains(out, "--mirror\tURL below") {
		t.Errorf("got %q, %v", out, err)
	}
}
