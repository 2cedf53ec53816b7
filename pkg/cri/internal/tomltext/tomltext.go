// Package tomltext puts values into TOML that is written from a template.
package tomltext

import (
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Quote encodes text as a TOML string, which also serves as a key.
func Quote(text string) (string, error) {
	line, err := toml.Marshal(map[string]string{"v": text})
	return strings.TrimSuffix(strings.TrimPrefix(string(line), "v = "), "\n"), err
}
