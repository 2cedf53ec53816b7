package agent

import "context"

type staticPods struct{}

func (a *Agent) publishStaticPods(ctx context.Context) error { return a.recordForReset(ctx) }
