package supervisor

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
)

// Store is what the servers of one cluster share. A real server keeps it in the Kubernetes API.
type Store interface {
	NodeExists(ctx context.Context, name string) bool
	// ClaimName stores the hash of a node password unless the name has one, and returns the one it then has.
	ClaimName(ctx context.Context, name, hash string) (string, error)
	ValidBootstrapToken(ctx context.Context, token string) bool
	APIServers(ctx context.Context) []string
}

// Memory is a Store for tests with no apiserver. The zero value is empty.
type Memory struct {
	nodes, hashes, tokens sync.Map
}

// AddNode makes the Node exist, as its kubelet would.
func (m *Memory) AddNode(name string) { m.nodes.Store(name, true) }

// AddBootstrapToken returns a new, valid "id.secret".
func (m *Memory) AddBootstrapToken() string {
	token := NewBootstrapToken()
	m.tokens.Store(token, true)
	return token
}

// ExpireBootstrapToken takes a token with or without its CA hash.
func (m *Memory) ExpireBootstrapToken(token string) {
	m.tokens.Delete(token[strings.LastIndex(token, ":")+1:])
}

// NodeExists implements Store.
func (m *Memory) NodeExists(_ context.Context, name string) bool {
	_, ok := m.nodes.Load(name)
	return ok
}

// ClaimName implements Store.
func (m *Memory) ClaimName(_ context.Context, name, hash string) (string, error) {
	held, _ := m.hashes.LoadOrStore(name, hash)
	hash, _ = held.(string)
	return hash, nil
}

// ValidBootstrapToken implements Store.
func (m *Memory) ValidBootstrapToken(_ context.Context, token string) bool {
	_, ok := m.tokens.Load(token)
	return ok
}

// APIServers implements Store. It knows of none.
func (*Memory) APIServers(context.Context) []string { return nil }

// NewBootstrapToken returns a random "id.secret" that no Store knows yet.
func NewBootstrapToken() string { return randomText(6) + "." + randomText(16) }

func randomText(length int) string { return strings.ToLower(rand.Text() + rand.Text())[:length] }
