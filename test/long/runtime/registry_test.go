package runtime_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/bcrypt"
	corev1 "k8s.io/api/core/v1"

	"github.com/k3join/k3join/test/lab"
)

// The password has what breaks a config that is pasted together.
const user, password = "puller", `p"a'ss\ #$1`

// registry is Debian's docker-registry, with a password and a CA of its own.
type registry struct {
	*lab.Host
	address string
	server  *lab.Process
}

func newRegistry(t *testing.T, n *node, name string) *registry {
	r := &registry{Host: n.cluster.NewHost(t, name)}
	r.address = r.IP() + ":5000"
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	must(t, err)
	r.WriteFile(t, "/srv/htpasswd", user+":"+string(hash)+"\n", 0o600)
	r.WriteFile(t, "/srv/config.yml", `version: 0.1
storage: {filesystem: {rootdirectory: /srv/data}}
auth: {htpasswd: {realm: lab, path: /srv/htpasswd}}
http: {addr: ":5000", tls: {certificate: /srv/tls.crt, key: /srv/tls.key}}
`, 0o644)
	certificate := "openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
	r.Run(t, "sh", "-ec", "cd /srv\n"+
		certificate+" -subj /CN=ca -addext basicConstraints=critical,CA:true -keyout ca.key -out ca.crt\n"+
		certificate+" -subj /CN=registry -addext subjectAltName=IP:"+r.IP()+" -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt")
	r.server = r.Start(t, lab.Cmd{Args: []string{"docker-registry", "serve", "/srv/config.yml"}, Env: []string{debianPath(t)}})
	r.server.Await(t, "the registry", func() error {
		_, err := r.Try(r.curl("https://" + r.address + "/v2/")...)
		return err
	})
	n.WriteFile(t, "/etc/"+name+".crt", r.ReadFile(t, "/srv/ca.crt"), 0o644)
	return r
}

func (r *registry) curl(args ...string) []string {
	return append([]string{"curl", "-fsS", "--cacert", "/srv/ca.crt", "--user", user + ":" + password}, args...)
}

// push stores an image of its own as repository:1.
func (r *registry) push(t *testing.T, repository string) {
	image, base := newOCIImage(t, repository), "https://"+r.address+"/v2/"+repository
	put := func(url, mediaType string, content []byte) {
		r.WriteFile(t, "/srv/upload", string(content), 0o644)
		r.Run(t, r.curl("-X", "PUT", "-H", "Content-Type: "+mediaType, "--data-binary", "@/srv/upload", url)...)
	}
	for _, blob := range [][]byte{image.layer, image.config} {
		upload := r.Run(t, r.curl("-X", "POST", "-w", "%header{location}", base+"/blobs/uploads/")...)
		put(upload+"&digest="+digest.FromBytes(blob).String(), "application/octet-stream", blob)
	}
	put(base+"/manifests/1", ocispec.MediaTypeImageManifest, image.manifest)
}

// config is the registry's entry under configs.
func (r *registry) config() string {
	return fmt.Sprintf("  %q: {auth: {username: %s, password: %q}, tls: {ca_file: /etc/%s.crt}}\n", r.address, user, password, r.Name)
}

func (r *registry) wasAskedByContainerd() bool {
	return strings.Contains(r.server.Log(), "containerd/")
}

func TestPodPullsFromPrivateRegistry(t *testing.T) {
	onEachContainerd(t, "pull", func(t *testing.T, n *node) {
		r := newRegistry(t, n, "mirror")
		for _, repository := range []string{"direct", "library/named", "any/wild", "cache/team/rewritten", "listed"} {
			r.push(t, repository)
		}
		n.WriteFile(t, registriesFile, fmt.Sprintf(`mirrors:
  docker.io: {endpoint: ["https://%[1]s"]}
  "*": {endpoint: ["%[1]s"]}
  rewritten.invalid: {endpoint: ["%[1]s"], rewrite: {"^(.*)$": "cache/$1"}}
configs:
`, r.address)+r.config(), 0o600)
		n.WriteFile(t, n.AgentDir+"/images/list.txt", "lists.invalid/listed:1\r\n", 0o644)

		agent := n.start(t, "--disable-default-registry-endpoint")
		n.runPod(t, corev1.PullAlways, r.address+"/direct:1", "named:1", "other.invalid/any/wild:1", "rewritten.invalid/team/rewritten:1")
		n.awaitPin(t, "lists.invalid/listed:1", true)
		if strings.Contains(agent.Log(), "#$1") {
			t.Error("the log shows the password")
		}
	})
}

func TestDefaultEndpoint(t *testing.T) {
	run := func(t *testing.T, n *node) {
		origin, mirror := newRegistry(t, n, "origin"), newRegistry(t, n, "mirror")
		origin.push(t, "app")
		image := origin.address + "/app:1"
		pullWith := func(registries string, args ...string) error {
			n.WriteFile(t, registriesFile, registries, 0o600)
			defer n.start(t, args...).Stop(t)
			return n.pull(t, image)
		}
		named := fmt.Sprintf("mirrors: {%q: {endpoint: [%q]}}\nconfigs:\n", origin.address, mirror.address) + mirror.config() + origin.config()
		wildcard := fmt.Sprintf("mirrors: {'*': {endpoint: [%q]}}\nconfigs:\n  '*': {tls: {ca_file: /etc/origin.crt}}\n", mirror.address) + mirror.config()
		noEndpoint := "mirrors: {'*': }\nconfigs: {'*': {tls: {ca_file: /etc/origin.crt}}}"

		for _, registries := range []string{named, wildcard, noEndpoint} {
			if err := pullWith(registries, "--disable-default-registry-endpoint"); err == nil || origin.wasAskedByContainerd() {
				t.Fatalf("the pull gave %v, or reached the registry that is ruled out, with:\n%s", err, registries)
			}
		}
		if !mirror.wasAskedByContainerd() {
			t.Error("the mirror was not asked")
		}
		if err := pullWith(wildcard); err == nil || !origin.wasAskedByContainerd() {
			t.Errorf("without the flag, the wildcard gave %v; want the registry itself to ask for a password", err)
		}
		must(t, pullWith(named))
	}
	onEachContainerd(t, "fallback", run)
	// With such a template containerd 2 may pull through its transfer service, which is other code.
	t.Run("containerd2 with config version 2", func(t *testing.T) {
		n := newNode(t, "fallback-transfer")
		n.WriteFile(t, n.AgentDir+"/etc/containerd/config.toml.tmpl", `{{ template "base" . }}`, 0o644)
		run(t, n)
	})
}
