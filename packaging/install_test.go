package packaging

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestAScriptThatIsCutShortDoesNothing(t *testing.T) {
	script, err := os.ReadFile("install.sh")
	if err != nil {
		t.Fatal(err)
	}
	// With -x the shell shows each command that it runs.
	runs := func(text string) bool {
		cmd := exec.CommandContext(t.Context(), "sh", "-x")
		cmd.Stdin, cmd.Env = strings.NewReader(text), []string{"INSTALL_K3S_SKIP_DOWNLOAD=true", "INSTALL_K3S_BIN_DIR=" + t.TempDir()}
		out, _ := cmd.CombinedOutput()
		return strings.HasPrefix(string(out), "+")
	}
	if !runs(string(script)) {
		t.Fatal("the whole script does nothing either")
	}
	for end := len(script) - len("}\n"); end > 0; end -= 13 {
		if runs(string(script[:end])) {
			t.Fatalf("its first %d bytes run a command", end)
		}
	}
}
