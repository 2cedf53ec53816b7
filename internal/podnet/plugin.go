package podnet

import (
	"os"
	"path/filepath"
)

// IsPluginCall reports whether the runtime started this process as a CNI plugin.
func IsPluginCall() bool { return filepath.Base(os.Args[0]) == "k3join-policy" }

// PluginMain serves that call and returns the exit code.
func PluginMain() int { return 1 }
