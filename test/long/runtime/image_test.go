package runtime_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/k3join/k3join/test/lab"
)

// ociImage is the lab's busybox as a registry or an OCI layout holds it.
type ociImage struct{ layer, config, manifest []byte }

// newOCIImage gives a different image for each name.
func newOCIImage(t *testing.T, name string) ociImage {
	files := map[string][]byte{}
	saved := tar.NewReader(bytes.NewReader(lab.ImageArchive(t, name)))
	for header, err := saved.Next(); err == nil; header, err = saved.Next() {
		files[header.Name], err = io.ReadAll(saved)
		must(t, err)
	}
	image := ociImage{layer: files["layer.tar"], config: files["config.json"]}
	image.manifest = fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": {%s}, "layers": [{%s}]}`, ocispec.MediaTypeImageManifest,
		descriptor(ocispec.MediaTypeImageConfig, image.config), descriptor(ocispec.MediaTypeImageLayer, image.layer))
	return image
}

func descriptor(mediaType string, blob []byte) string {
	return fmt.Sprintf(`"mediaType": %q, "digest": %q, "size": %d`, mediaType, digest.FromBytes(blob), len(blob))
}

// layout is an archive with an index of two platforms, one of which it lacks.
func (image ociImage) layout(t *testing.T, name, arch string) []byte {
	platforms := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "manifests": [
		{%s, "platform": {"os": "windows", "architecture": "arm"}}, {%s, "platform": {"os": "linux", "architecture": %q}}]}`, ocispec.MediaTypeImageIndex,
		descriptor(ocispec.MediaTypeImageManifest, []byte("absent")), descriptor(ocispec.MediaTypeImageManifest, image.manifest), arch)
	files := map[string][]byte{
		"oci-layout": []byte(`{"imageLayoutVersion": "1.0.0"}`),
		"index.json": fmt.Appendf(nil, `{"schemaVersion": 2, "manifests": [{%s, "annotations": {"io.containerd.image.name": %q}}]}`,
			descriptor(ocispec.MediaTypeImageIndex, platforms), name),
	}
	for _, blob := range [][]byte{image.layer, image.config, image.manifest, platforms} {
		files["blobs/sha256/"+digest.FromBytes(blob).Encoded()] = blob
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		addFile(t, w, name, int64(len(files[name])), bytes.NewReader(files[name]))
	}
	must(t, w.Close())
	return out.Bytes()
}

func addFile(t testing.TB, w *tar.Writer, name string, size int64, content io.Reader) {
	must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: size}))
	_, err := io.CopyN(w, content, size)
	must(t, err)
}
