// Package supervisor is a stand-in for the HTTPS API that a k3s or RKE2 server offers to its agents.
// It runs in the test's own process and needs no privileges.
package supervisor

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rancher/remotedialer"
)

// Server is one supervisor. Its methods are safe for concurrent use.
type Server struct {
	tunnels *remotedialer.Server

	mu          sync.Mutex
	settings    Settings
	servingCert tls.Certificate
	address     string
	listeners   []net.Listener
	open        map[*conn]bool
	record      Record
}

// New returns a server that does not listen yet.
func New(settings Settings) *Server {
	s := &Server{open: map[*conn]bool{}}
	s.tunnels = remotedialer.New(tunnelOwner, func(w http.ResponseWriter, _ *http.Request, code int, err error) {
		refuse(w, code, err.Error())
	})
	s.Update(func(current *Settings) { *current = settings })
	return s
}

// Start runs a server on a free port of 127.0.0.1 until the test ends.
func Start(t interface{ Cleanup(func()) }, settings Settings) *Server {
	s := New(settings)
	must(s.Listen("127.0.0.1:0"))
	t.Cleanup(s.Close)
	return s
}

// Listen serves on a TCP address. After Close, Listen(s.Addr()) is a restart.
func (s *Server) Listen(address string) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address)
	if err == nil {
		s.Serve(listener)
	}
	return err
}

// Serve answers on the listener, in the background, until Close.
func (s *Server) Serve(listener net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.listeners) == 0 {
		s.address = listener.Addr().String()
	}
	s.listeners = append(s.listeners, listener)
	server := &http.Server{
		Handler:           http.HandlerFunc(s.serveHTTP),
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
		TLSConfig:         &tls.Config{ClientAuth: tls.RequestClientCert, GetCertificate: s.certificate},
	}
	go func() { _ = server.ServeTLS(recordingListener{listener, s}, "", "") }()
}

// Close stops listening and ends every connection. Settings and the record stay.
func (s *Server) Close() {
	s.mu.Lock()
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.listeners = nil
	s.mu.Unlock()
	s.CloseConnections()
}

// Addr returns the host and port of the first listener.
func (s *Server) Addr() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.address
}

// URL returns what an agent takes as --server.
func (s *Server) URL() string { return "https://" + s.Addr() }

// Settings returns a copy of the current settings.
func (s *Server) Settings() *Settings {
	s.mu.Lock()
	defer s.mu.Unlock()
	settings := s.settings
	return &settings
}

// Update changes the settings for later requests. Replace a slice there; do not write into it.
func (s *Server) Update(change func(*Settings)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.settings)
	product := s.settings.Product
	if s.settings.ServingCert != nil {
		s.servingCert = *s.settings.ServingCert
	} else {
		s.servingCert = s.settings.ServerCA.Issue(Leaf{CommonName: product, Organization: []string{product}, Hosts: s.settings.ServingNames()})
	}
}

// Token returns the full password token for the current CA and password.
func (s *Server) Token() string { return s.Settings().Token() }

// Memory returns the store that Defaults made. It is nil if the settings have another.
func (s *Server) Memory() *Memory {
	memory, _ := s.Settings().Store.(*Memory)
	return memory
}

// BootstrapToken adds a bootstrap token to Memory, and returns it with the CA's hash.
func (s *Server) BootstrapToken() string {
	return "K10" + s.Settings().ServerCA.Hash() + "::" + s.Memory().AddBootstrapToken()
}

// HasTunnel reports whether the node has a tunnel open.
func (s *Server) HasTunnel(node string) bool { return s.tunnels.HasSession(node) }

// Dial connects through the node's oldest tunnel. The protocol has no acknowledgement,
// so a dial that the agent refuses fails at the first read.
func (s *Server) Dial(ctx context.Context, node, address string) (net.Conn, error) {
	return s.tunnels.Dialer(node)(ctx, "tcp", address)
}

// Record returns what the server has seen since it was made or since ResetRecord.
func (s *Server) Record() Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Record{Connections: slices.Clone(s.record.Connections), Requests: slices.Clone(s.record.Requests)}
}

// ResetRecord forgets the connections and requests seen so far.
func (s *Server) ResetRecord() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record = Record{}
}

func (s *Server) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cert := s.servingCert
	return &cert, nil
}

func tunnelOwner(r *http.Request) (node string, ok bool, err error) {
	node, ok = Caller(r).nodeName()
	return node, ok, nil
}
