package status

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/k3join/k3join/test/lab"
	"github.com/k3join/k3join/test/supervisor"
)

func TestSupervisorPortAsksTheAPIServerWhoMayRead(t *testing.T) {
	options := lab.Options{K3sFlags: []string{"--supervisor-metrics"}}
	if os.Getenv("K3S_BIN") == "" { // Settings would bring the stand-in
		options.Settings = func(s *supervisor.Settings) { s.Config.SupervisorMetrics = true }
	}
	c := lab.NewCluster(t, options)
	node := c.NewNode(t, "listener")
	node.Join(t, lab.Agent{Args: []string{"--enable-pprof"}})
	c.Kubectl(t, "create", "serviceaccount", "reader")
	c.Kubectl(t, "create", "clusterrole", "reader", "--verb=get", "--non-resource-url=/metrics")
	c.Kubectl(t, "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--serviceaccount=default:reader")

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(node.ReadFile(t, node.AgentDir+"/server-ca.crt")))
	proxy, err := tls.LoadX509KeyPair(node.DiskPath(node.AgentDir+"/client-kube-proxy.crt"), node.DiskPath(node.AgentDir+"/client-kube-proxy.key"))
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		certs       []tls.Certificate
		token, want string
	}{
		"nobody":        {want: "[401 401 401]"},
		"a wrong token": {token: "wrong", want: "[401 401 401]"},
		"kube-proxy":    {certs: []tls.Certificate{proxy}, want: "[403 200 404]"},
		"any pod":       {token: c.Kubectl(t, "create", "token", "default"), want: "[403 200 404]"},
		"the reader":    {token: c.Kubectl(t, "create", "token", "reader"), want: "[200 200 404]"},
	} {
		client := &http.Client{Transport: &http.Transport{
			DialContext: c.Control.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: test.certs},
		}}
		var got []int
		for _, path := range []string{"/metrics", "/debug/pprof/heap", "/debug/pprof/cmdline"} {
			code, page := get(t, client, "https://"+node.IP()+":6443"+path, test.token)
			if got = append(got, code); path == "/metrics" && code == http.StatusOK && !strings.Contains(page, "k3join_can_run_pods 1") {
				t.Errorf("the metrics are\n%s", page)
			}
		}
		if fmt.Sprint(got) != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}

func get(t *testing.T, client *http.Client, url, token string) (int, string) {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(page)
}
