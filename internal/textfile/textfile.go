// Package textfile reads the files that people write by hand.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest file that Read accepts, far above any real config, token or manifest.
const MaxSize = 1 << 20

// Read returns the file as UTF-8, whichever byte order mark its editor gave it.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Decode(file, path)
}

// Decode is Read for a stream, which errors call by the given name.
func Decode(stream io.Reader, name string) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(stream, unicode.BOMOverride(transform.Nop)), MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", name)
	}
	return text, nil
}
