package executor

// Abandon takes the gate out of Status until a component probes it again. Call
// it after stopping the prober of something that is no longer wanted.
func (g *Gate) Abandon() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probed, g.failure = false, nil
}
