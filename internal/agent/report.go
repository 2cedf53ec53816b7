package agent

import "context"

type reporting struct{}

func (a *Agent) report(context.Context) error { return nil }
