package tunnel

// Changed returns a channel that is closed when a tunnel next comes up, goes
// down or fails for a new kind of cause, or when the list of servers changes.
func (t *Tunnels) Changed() <-chan struct{} { return t.changed.Next() }
