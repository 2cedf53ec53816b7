// Package filestamp tells whether a large file has changed, without reading it.
package filestamp

import (
	"os"
	"syscall"
)

// Stamp differs once a file has been written to or replaced.
type Stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"` // in Unix nanoseconds
	// Inode tells apart the files of reproducible builds, which all have one time.
	Inode uint64 `json:"inode"`
}

// Of returns the stamp of the file at path, following links.
func Of(path string) (Stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Stamp{}, err
	}
	stamp := Stamp{Size: info.Size(), Modified: info.ModTime().UnixNano()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		stamp.Inode = stat.Ino
	}
	return stamp, nil
}
