package agent

import (
	"path/filepath"
	"testing"
)

func TestLongFlagWithOneDash(t *testing.T) {
	dir := t.TempDir()
	cfg, err := load([]string{"-config", filepath.Join(dir, "none.yaml"), "-data-dir", dir, "-debug"})
	if err != nil {
		t.Fatal(err)
	}
	if !cfg.Debug || cfg.DataDir != dir {
		t.Errorf("debug is %t, and the data directory %q", cfg.Debug, cfg.DataDir)
	}
}
