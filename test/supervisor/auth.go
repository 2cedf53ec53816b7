package supervisor

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/crypto/scrypt"
)

const (
	nodesGroup         = "system:nodes"
	bootstrappersGroup = "system:bootstrappers"
	nodePrefix         = "system:node:"
)

// Identity is who sent a request. The zero value is nobody.
type Identity struct {
	Name   string
	Groups []string
}

type callerKey struct{}

// Caller tells Settings.APIServer whose valid client certificate a request came with, if any.
func Caller(r *http.Request) Identity {
	identity, _ := r.Context().Value(callerKey{}).(Identity)
	return identity
}

func withCaller(r *http.Request, identity Identity) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, identity))
}

func (i Identity) nodeName() (string, bool) {
	name, ok := strings.CutPrefix(i.Name, nodePrefix)
	return name, ok && slices.Contains(i.Groups, nodesGroup)
}

// authenticate tries Basic, the client certificate and Bearer; the first success decides.
// With no success, rejected tells wrong credentials from none.
func (s *Settings) authenticate(r *http.Request) (identity Identity, rejected bool) {
	if user, password, ok := r.BasicAuth(); ok {
		if group, known := map[string]string{"node": ":agent", "server": ":server"}[user]; known {
			s.spendScrypt(password)
			if password == s.Password {
				return Identity{user, []string{s.Product + group}}, false
			}
		}
		rejected = true
	}
	if len(r.TLS.PeerCertificates) > 0 {
		if identity = s.certificateIdentity(r); identity.Name != "" {
			return identity, false
		}
		rejected = true
	}
	// Only an apiserver can check a bootstrap token.
	if token := bearer(r); token != "" && s.Phase == Ready {
		if s.Store.ValidBootstrapToken(r.Context(), token) {
			id, _, _ := strings.Cut(token, ".")
			return Identity{"system:bootstrap:" + id, []string{bootstrappersGroup}}, false
		}
		rejected = true
	}
	return Identity{}, rejected
}

func (s *Settings) certificateIdentity(r *http.Request) Identity {
	chain := r.TLS.PeerCertificates
	if len(chain) == 0 {
		return Identity{}
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots:         s.ClientCA.Pool(),
		Intermediates: (&CA{Bundle: chain[1:]}).Pool(),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err != nil {
		return Identity{}
	}
	return Identity{chain[0].Subject.CommonName, chain[0].Subject.Organization}
}

// admitNode checks the node headers of a request for a kubelet certificate. It returns the
// node's name, or answers the request and returns "".
func (s *Settings) admitNode(w http.ResponseWriter, r *http.Request) string {
	name := strings.ToLower(r.Header.Get(s.Product + "-Node-Name"))
	password := r.Header.Get(s.Product + "-Node-Password")
	certified, byCertificate := Caller(r).nodeName()
	switch {
	case name == "":
		refuse(w, http.StatusBadRequest, "node name not set")
	case password == "":
		refuse(w, http.StatusBadRequest, "node password not set")
	case byCertificate && certified != name:
		refuse(w, http.StatusBadRequest, "header node name does not match auth node name")
	case s.Phase == EtcdOnly && !byCertificate:
		return name
	case s.Phase != Ready:
		refuse(w, http.StatusServiceUnavailable, coreNotReady)
	case byCertificate && !s.Store.NodeExists(r.Context(), name):
		refuse(w, http.StatusUnauthorized, `unable to verify node identity: nodes "`+name+`" not found`)
	case !s.holdsName(r.Context(), name, password):
		refuse(w, http.StatusForbidden, "unable to verify password for node "+name+": hash does not match")
	default:
		return name
	}
	return ""
}

func (s *Settings) holdsName(ctx context.Context, name, password string) bool {
	s.spendScrypt(password)
	sum := sha256.Sum256([]byte(password))
	hash := hex.EncodeToString(sum[:])
	held, err := s.Store.ClaimName(ctx, name, hash)
	// A real server also signs when it cannot store the hash.
	return err != nil || held == hash
}

// spendScrypt only spends the time and memory, so that Scrypt can change while hashes are stored.
func (s *Settings) spendScrypt(password string) {
	if s.Scrypt {
		_, err := scrypt.Key([]byte(password), []byte("salt"), 32768, 8, 1, 64)
		must(err)
	}
}

func bearer(r *http.Request) string {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return token
	}
	return ""
}
