#!/bin/sh
# Stops the agent when the package is removed, which dpkg calls "remove" and rpm "0".
# Pods and the node's state stay; `k3join uninstall` removes those.
set -e
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
	systemctl stop 'k3join*.service'
	systemctl disable --quiet k3join.service
fi
