package supervisor

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"
)

// Record is what a server has seen, oldest first.
type Record struct {
	// Connections has the remote address of each TCP connection that was accepted.
	Connections []string
	// Requests leaves out those that went on to Settings.APIServer.
	Requests []Request
}

// Request is one request, recorded before its answer is sent.
type Request struct {
	Method, Path, SNI string
	Header            http.Header
	// User, Password, Bearer and ClientCert (a common name) are what it carried, valid or not.
	User, Password, Bearer, ClientCert string
	Status                             int
}

// WithPassword returns the requests that cost the server a check of the cluster's password.
func (r Record) WithPassword() []Request {
	return slices.DeleteFunc(slices.Clone(r.Requests), func(request Request) bool { return request.Password == "" })
}

// CloseConnections ends every connection, tunnels included, and goes on listening.
func (s *Server) CloseConnections() {
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.open))
	s.mu.Unlock()
	for _, c := range open {
		_ = c.Close()
	}
}

type recordingListener struct {
	net.Listener
	server *Server
}

func (l recordingListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := l.server
	c := &conn{accepted, s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[c] = true
	s.record.Connections = append(s.record.Connections, c.RemoteAddr().String())
	return c, nil
}

// conn is tracked here because http.Server forgets a connection that became a tunnel.
type conn struct {
	net.Conn
	server *Server
}

func (c *conn) Close() error {
	c.server.mu.Lock()
	delete(c.server.open, c)
	c.server.mu.Unlock()
	return c.Conn.Close()
}

// recordingWriter adds a request to the record once its status is known.
type recordingWriter struct {
	http.ResponseWriter
	server  *Server
	request Request
}

func (s *Server) recording(w http.ResponseWriter, r *http.Request) *recordingWriter {
	request := Request{Method: r.Method, Path: r.URL.Path, SNI: r.TLS.ServerName, Header: r.Header.Clone(), Bearer: bearer(r)}
	request.User, request.Password, _ = r.BasicAuth()
	if len(r.TLS.PeerCertificates) > 0 {
		request.ClientCert = r.TLS.PeerCertificates[0].Subject.CommonName
	}
	return &recordingWriter{w, s, request}
}

func (w *recordingWriter) note(status int) {
	if w.request.Status != 0 {
		return
	}
	w.request.Status = status
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	w.server.record.Requests = append(w.server.record.Requests, w.request)
}

func (w *recordingWriter) WriteHeader(status int) {
	w.note(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *recordingWriter) Write(data []byte) (int, error) {
	w.note(http.StatusOK)
	return w.ResponseWriter.Write(data)
}

func (w *recordingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.note(http.StatusSwitchingProtocols)
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *recordingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
