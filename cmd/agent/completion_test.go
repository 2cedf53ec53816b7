package main

import (
	"strings"
	"testing"

	"github.com/k3join/k3join/pkg/fault"
)

func TestCompletion(t *testing.T) {
	run := func(args ...string) (string, error) {
		var out strings.Builder
		root := rootCommand()
		root.SetOut(&out)
		root.SetArgs(args)
		err := root.ExecuteContext(t.Context())
		return out.String(), err
	}
	if _, err := run("completion", "bsh"); fault.CauseOf(err) != fault.BadInput {
		t.Errorf("for an unknown shell, got %v", err)
	}
	if out, err := run("__complete", "stage", "--mirr"); err != nil || !strings.Contains(out, "--mirror\tURL below") {
		t.Errorf("got %q, %v", out, err)
	}
}
