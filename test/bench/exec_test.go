package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	"github.com/k3join/k3join/test/lab"
)

// The first byte of a message says which stream it is of.
const stdoutStream, statusStream = 1, 3

// shell runs commands in a pod as `kubectl exec` does, but without the CPU that starting kubectl takes from the node.
type shell struct {
	pod    string
	dialer websocket.Dialer
}

func adminTLS(t *testing.T, c *lab.Cluster) *tls.Config {
	config, err := utilnet.TLSClientConfig(c.Client.CoreV1().RESTClient().(*rest.RESTClient).Client.Transport)
	must(t, err)
	config = config.Clone()
	config.NextProtos = nil
	return config
}

func (n *node) shellIn(t *testing.T, pod string) *shell {
	return &shell{pod, websocket.Dialer{
		NetDialContext: n.cluster.Servers[0].Host.Dial, TLSClientConfig: adminTLS(t, n.cluster),
		Subprotocols: []string{"v5.channel.k8s.io"}, ReadBufferSize: 1 << 16,
	}}
}

// open starts a command, whose connection closes with ctx.
func (s *shell) open(ctx context.Context, command ...string) (*websocket.Conn, error) {
	query := url.Values{"command": command, "stdout": {"true"}}
	conn, response, err := s.dialer.DialContext(ctx, "wss://127.0.0.1:6443/api/v1/namespaces/default/pods/"+s.pod+"/exec?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, response.Body.Close()
}

// fetch has the pod send that many bytes.
func (s *shell) fetch(ctx context.Context, size int) error {
	ctx, cancel := context.WithTimeout(ctx, lab.Patience)
	defer cancel()
	conn, err := s.open(ctx, "dd", "if=/dev/zero", "bs=100000", fmt.Sprint("count=", size/100000))
	if err != nil {
		return err
	}
	for received := 0; ; {
		_, message, err := conn.ReadMessage()
		switch {
		case err != nil:
			return err
		case len(message) < 2:
		case message[0] == stdoutStream:
			received += len(message) - 1
		case message[0] == statusStream && received == size && bytes.Contains(message, []byte(`"Success"`)):
			return nil
		case message[0] == statusStream:
			return fmt.Errorf("%s after %d of %d bytes", message[1:], received, size)
		}
	}
}

// watchWorking marks the first command that succeeds. A try may hang on a dead tunnel, so the next does not wait long for it.
func (s *shell) watchWorking(t *testing.T) mark {
	ctx, cancel := context.WithCancel(t.Context())
	m := newMark()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			ended, end := context.WithTimeout(ctx, 500*time.Millisecond)
			go func() {
				defer end()
				if s.fetch(ctx, 0) == nil {
					m.set()
					cancel()
				}
			}()
			<-ended.Done()
		}
	}()
	return m
}
