// Package ondisk says whether something is at a path. A path that cannot be looked at counts as empty.
package ondisk

import "os"

// Exists reports whether path leads to a file or directory, for a caller that means to use it.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Occupied is Exists for a caller that means to remove or vet what is there: a link that leads nowhere counts too.
func Occupied(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
