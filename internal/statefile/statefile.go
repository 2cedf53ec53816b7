// Package statefile keeps the JSON files that only k3join stores. Each carries a format version.
package statefile

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/k3join/k3join/internal/atomicfile"
)

type envelope[T any] struct {
	Version int `json:"version"`
	Data    T   `json:"data"`
}

// Write stores data, for root alone.
func Write[T any](path string, version int, data T) error {
	text, err := json.MarshalIndent(envelope[T]{version, data}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(text, '\n'), 0o600)
}

// Read returns the data of a file in the given format version, and else the zero value with an error.
func Read[T any](path string, version int) (data T, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return data, err
	}
	var file envelope[T]
	if err := json.Unmarshal(text, &file); err != nil {
		return data, fmt.Errorf("reading %s: %w", path, err)
	}
	if file.Version != version {
		return data, fmt.Errorf("%s has format version %d, not %d", path, file.Version, version)
	}
	return file.Data, nil
}
