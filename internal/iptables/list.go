package iptables

import (
	"context"
	"strings"
)

// Rules returns the rules of a chain, as iptables-save words them. A missing chain has none.
func (t Tables) Rules(ctx context.Context, table, chain string) (rules []string, err error) {
	saved, err := t.run(ctx, "-save", "", "-t", table)
	for line := range strings.SplitSeq(saved, "\n") {
		if rule, ok := strings.CutPrefix(line, "-A "+chain+" "); ok {
			rules = append(rules, rule)
		}
	}
	return rules, err
}
