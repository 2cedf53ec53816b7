package supervisor

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const coreNotReady = "runtime core not ready"

func (s *Server) serveHTTP(plain http.ResponseWriter, r *http.Request) {
	settings, w := s.Settings(), s.recording(plain, r)
	if settings.Intercept != nil && settings.Intercept(w, r) {
		w.note(http.StatusOK)
		return
	}
	handler := s.route(settings, r.URL.Path)
	switch {
	case settings.Phase == Starting:
		refuse(w, http.StatusServiceUnavailable, "starting")
	case handler != nil:
		handler(w, r)
	case settings.Product == "rke2":
		http.NotFound(w, r)
	case settings.Phase == CoreNotReady:
		refuse(w, http.StatusServiceUnavailable, "apiserver not ready")
	case settings.Phase == EtcdOnly || settings.APIServer == nil:
		refuse(w, http.StatusServiceUnavailable, "apiserver disabled")
	default:
		settings.APIServer.ServeHTTP(plain, withCaller(r, settings.certificateIdentity(r)))
	}
}

// route returns nil for a path that is not the supervisor's.
func (s *Server) route(settings *Settings, path string) http.HandlerFunc {
	prefix := "/v1-" + settings.Product + "/"
	agents := func(handler http.HandlerFunc) http.HandlerFunc {
		return settings.only(handler, settings.Product+":agent", nodesGroup, bootstrappersGroup)
	}
	switch path {
	case "/cacerts":
		return serveBundle(settings.ServerCA)
	case "/ping":
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "pong") }
	case prefix + "config":
		return agents(settings.serveConfig)
	case prefix + "apiservers":
		return agents(settings.serveAPIServers)
	case prefix + "readyz":
		return agents(settings.serveReadyz)
	case prefix + "server-ca.crt":
		return agents(serveBundle(settings.ServerCA))
	case prefix + "client-ca.crt":
		return agents(serveBundle(settings.ClientCA))
	case prefix + "serving-kubelet.crt":
		return agents(settings.signServingKubelet)
	case prefix + "client-kubelet.crt":
		return agents(settings.signClientKubelet)
	case prefix + "client-kube-proxy.crt":
		return agents(settings.signClient("system:kube-proxy"))
	case prefix + "client-" + settings.Product + "-controller.crt":
		return agents(settings.signClient("system:" + settings.Product + "-controller"))
	case prefix + "connect":
		return settings.only(s.tunnels.ServeHTTP, nodesGroup)
	}
	return nil
}

// only keeps a handler to the members of some groups.
func (s *Settings) only(handler http.HandlerFunc, groups ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		identity, rejected := s.authenticate(r)
		switch {
		case rejected:
			refuse(w, http.StatusUnauthorized, "not authorized")
		case !slices.ContainsFunc(identity.Groups, func(group string) bool { return slices.Contains(groups, group) }):
			refuse(w, http.StatusForbidden, "forbidden")
		default:
			handler(w, withCaller(r, identity))
		}
	}
}

func serveBundle(ca *CA) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		_, _ = w.Write(ca.PEM())
	}
}

func (s *Settings) serveConfig(w http.ResponseWriter, r *http.Request) {
	config := s.Config
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok {
		config.SupervisorPort = cmp.Or(config.SupervisorPort, local.Port)
	}
	if s.Product == "rke2" {
		config.HTTPSPort = cmp.Or(config.HTTPSPort, 6443)
	}
	config.HTTPSPort = cmp.Or(config.HTTPSPort, config.SupervisorPort)
	_ = jsonEncoder(w).Encode(config)
}

func (s *Settings) serveAPIServers(w http.ResponseWriter, r *http.Request) {
	servers := s.APIServers
	if servers == nil && s.Phase == Ready {
		servers = s.Store.APIServers(r.Context())
	}
	_ = jsonEncoder(w).Encode(append([]string{}, servers...))
}

func (s *Settings) serveReadyz(w http.ResponseWriter, _ *http.Request) {
	if s.Phase != Ready {
		refuse(w, http.StatusServiceUnavailable, coreNotReady)
		return
	}
	_, _ = io.WriteString(w, "ok")
}

func (s *Settings) signServingKubelet(w http.ResponseWriter, r *http.Request) {
	name := s.admitNode(w, r)
	if name == "" {
		return
	}
	hosts := []string{name, "localhost", "127.0.0.1", "::1"}
	if header := r.Header.Get(s.Product + "-Node-IP"); header != "" {
		for ip := range strings.SplitSeq(header, ",") {
			if net.ParseIP(ip) == nil {
				refuse(w, http.StatusInternalServerError, "invalid node IP address <nil>")
				return
			}
			hosts = append(hosts, ip)
		}
	}
	s.sign(w, r, s.ServerCA, Leaf{CommonName: name, Hosts: hosts})
}

func (s *Settings) signClientKubelet(w http.ResponseWriter, r *http.Request) {
	if name := s.admitNode(w, r); name != "" {
		s.signClient(nodePrefix+name, nodesGroup)(w, r)
	}
}

func (s *Settings) signClient(name string, groups ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.sign(w, r, s.ClientCA, Leaf{CommonName: name, Organization: groups})
	}
}

// sign certifies the key of a DER request. For any other body it sends a key of its own, as real servers do.
func (s *Settings) sign(w http.ResponseWriter, r *http.Request, ca *CA, leaf Leaf) {
	leaf.NotBefore, leaf.NotAfter = s.CertNotBefore, time.Now().Add(s.CertLifetime)
	body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	request, err := x509.ParseCertificateRequest(body)
	if err != nil || r.Method != http.MethodPost || s.SendsKeys {
		_, _ = w.Write(ca.IssuePEM(leaf))
		return
	}
	_, _ = w.Write(ca.Sign(leaf, request.PublicKey))
}

// refuse answers with a Kubernetes Status.
func refuse(w http.ResponseWriter, code int, message string) {
	body := metav1.Status{TypeMeta: metav1.TypeMeta{Kind: "Status"}, Status: metav1.StatusFailure, Message: message, Code: int32(code)}
	body.Reason = metav1.StatusReason(strings.ReplaceAll(http.StatusText(code), " ", ""))
	if code == http.StatusInternalServerError {
		body.Message, body.Reason = "Internal error occurred: "+message, metav1.StatusReasonInternalError
		body.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Message: message}}}
	}
	encoder := jsonEncoder(w)
	w.Header().Set("Connection", "close")
	w.WriteHeader(code)
	_ = encoder.Encode(body)
}

func jsonEncoder(w http.ResponseWriter) *json.Encoder {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w)
}
