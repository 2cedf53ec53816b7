package runtime_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// The packages are unpacked and not installed, because the registry's would start a service.
const unpackPackages = `
cd "$(mktemp -d "$0.XXXXXX")"
apt-cache show docker-registry >/dev/null 2>&1 || apt-get -qq update
apt-get -qq -o APT::Sandbox::User=root download docker-registry bzip2 lz4 zstd
for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
mv -T "$PWD" "$0"`

// debianPath returns a PATH setting with the programs that only these tests need.
// They are kept in the lab's cache, which every host sees.
func debianPath(t *testing.T) string {
	cache, err := os.UserCacheDir()
	must(t, err)
	dir := filepath.Join(cache, "k3join", "registry-and-compressors-1")
	if _, err := os.Stat(dir); err != nil {
		if output, err := exec.CommandContext(t.Context(), "sh", "-ec", unpackPackages, dir).CombinedOutput(); err != nil {
			t.Fatalf("getting Debian's packages: %v\n%s", err, output)
		}
	}
	return "PATH=" + dir + "/usr/bin:" + dir + "/bin:/usr/bin"
}
