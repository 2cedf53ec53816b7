package images

import (
	"encoding/json"
	"os"

	"github.com/k3join/k3join/internal/atomicfile"
	"github.com/k3join/k3join/pkg/cri/internal/filestamp"
)

const recordFormat = 1

// record is what came of reading each archive, so that none is read twice.
type record struct {
	Format   int                `json:"format"`
	Archives map[string]outcome `json:"archives"` // by path
}

type outcome struct {
	Stamp filestamp.Stamp `json:"stamp"`
	// Images of a damaged archive are those that it last had, which stay pinned.
	Images []image `json:"images,omitempty"`
	Damage string  `json:"damage,omitempty"`
}

// loadOutcomes returns none for a record that it cannot use, which only costs an import.
func loadOutcomes(path string) map[string]outcome {
	var saved record
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &saved) != nil || saved.Format != recordFormat {
		return nil
	}
	return saved.Archives
}

func saveOutcomes(path string, outcomes map[string]outcome) error {
	text, err := json.Marshal(record{Format: recordFormat, Archives: outcomes})
	if err != nil {
		return err
	}
	return atomicfile.Write(path, text, 0o600)
}
