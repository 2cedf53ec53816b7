// Package commas writes the comma-separated lists of flags, headers and annotations.
package commas

import (
	"fmt"
	"strings"
)

// Join returns the items with commas and no spaces between them.
func Join[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}
