// Package packaging holds the service files that both the packages and `k3join install` put on a node.
package packaging

import _ "embed"

// SystemdUnit is the unit as the packages have it.
//
//go:embed k3join.service
var SystemdUnit string

// OpenRCScript is its counterpart for OpenRC.
//
//go:embed k3join.openrc
var OpenRCScript string
