package images

import "github.com/k3join/k3join/pkg/cri/internal/filestamp"

const recordVersion = 1

// outcome is what came of reading an archive. They are recorded by path, so that none is read twice.
type outcome struct {
	Stamp filestamp.Stamp `json:"stamp"`
	// Images of a damaged archive are those that it last had, which stay pinned.
	Images []image `json:"images,omitempty"`
	Damage string  `json:"damage,omitempty"`
}
