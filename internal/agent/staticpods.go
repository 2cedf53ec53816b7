package agent

import "context"

type staticPods struct{}

func (a *Agent) publishStaticPods(context.Context) error { return nil }
